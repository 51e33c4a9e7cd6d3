"""The `trioclaw` program: configuration, the network port and the command line, around `actors`.

Its command line, config keys and protocol are public. Its Python names are not.
"""

VERSION = "0.2.0"
