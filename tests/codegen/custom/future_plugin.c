#include <heddle/plugin.h>

const heddle_plugin* heddle_get_plugin(void) {
  static const heddle_plugin plugin = {.version = HEDDLE_PLUGIN_VERSION + 1};
  return &plugin;
}
