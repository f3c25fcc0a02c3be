import struct

from jingwei.host.tools import ToolContext

CONTEXT = ToolContext("key", 1, "session", "task", "turn", "agent", "tool", {})


def gif(width=1):
    return b"GIF89a" + struct.pack("<HH", width, 1) + b"\0\0\0;"
