"""The search for the config that the frames support best."""
