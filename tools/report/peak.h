/* The most that a rank's hardware could compute. */
#ifndef OLK_TOOLS_REPORT_PEAK_H
#define OLK_TOOLS_REPORT_PEAK_H

/* FLOP/s by the maker's figures, or 0 if the device or the dtype is not among those known. */
double peak_flops(const char *device_name, const char *dtype);

#endif
