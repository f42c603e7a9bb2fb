"""One file a command. Heavy imports stay inside the function, so that help is quick."""
