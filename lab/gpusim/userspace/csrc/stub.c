// The whole of a library that only has to be found and loaded.
const char simulated_driver_version[] = DRIVER_VERSION;
