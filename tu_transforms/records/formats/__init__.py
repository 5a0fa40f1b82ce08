"""One reader for each file format. Each yields chunks of bounded size, and none holds a large file whole."""
