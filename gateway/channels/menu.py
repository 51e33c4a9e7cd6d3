"""The commands as a service's menu lists them."""

import actors

MENU = {name: how.partition(": ")[2].capitalize() for name, how in actors.COMMANDS.items()}
"""Each command's description."""

TAKES_ARGUMENTS = {name for name, how in actors.COMMANDS.items() if not how.startswith(":")}
