"""A daemon that is reached through the user's own ssh.

One ssh runs the `bridge` on the far machine, and every connection shares its stdin and stdout. So
no port is opened, and it works where sshd forwards nothing. A `keeper` holds it between commands.
"""
