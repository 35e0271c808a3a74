"""Real services, other people's readers and the built binary, all on loopback.

`make rig` installs the parts. A Rig starts each one at first use and stops them all on exit.
"""
