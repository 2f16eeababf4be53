# The page's style and script are compiled in, so that the command needs no other file.
foreach(asset page.css charts.js)
  file(READ ${asset} digits HEX)
  string(REGEX REPLACE "(..)" "0x\\1," ${asset} "${digits}")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${asset})
endforeach()
configure_file(assets.c.in assets.c @ONLY)

target_sources(oarlock_command PRIVATE command.c events.c headline.c history.c html.c metrics_reader.c page.c series.c
                                       step_time.c ${CMAKE_CURRENT_BINARY_DIR}/assets.c)
