/* Reading from a config which layers have sliding-window attention. If the config has layer_types, that list
 * decides. */
#ifndef OLK_MODELS_LAYERS_SLIDING_WINDOW_H
#define OLK_MODELS_LAYERS_SLIDING_WINDOW_H

#include "models/config.h"

/* Every layer has the window, unless sliding_window is null. */
void olk_sliding_window_read(const olk_config_reader *reader, olk_lm_config *config);

/* There is a window only if use_sliding_window is true, and then in the layers from max_window_layers on. */
void olk_sliding_window_read_optional(const olk_config_reader *reader, olk_lm_config *config);

#endif
