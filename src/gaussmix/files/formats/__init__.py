"""One reader for each format. `opening` imports each when it is needed, since their libraries are slow to load."""
