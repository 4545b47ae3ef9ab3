"""The command line: a file for each command, and the flags that commands and scripts share."""
