// Every plugin says which build it comes from.
extern "C" [[gnu::visibility("default")]] const char tutti_plugin_version[] = TUTTI_PLUGIN_VERSION;
