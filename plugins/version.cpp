// Every plugin exports the version of tutti that it was built from, which Plugin::symbol checks.
extern "C" [[gnu::visibility("default")]] const char tutti_plugin_version[] = TUTTI_PLUGIN_VERSION;
