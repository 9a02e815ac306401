"""Gives this host an SMC enterprise id. SMC-R needs the same one at both ends of a RoCE v2 network."""

import socket
import struct

NETLINK_GENERIC = 16
GENL_ID_CTRL, CTRL_CMD_GETFAMILY, CTRL_ATTR_FAMILY_ID, CTRL_ATTR_FAMILY_NAME = 16, 3, 1, 2
SMC_NETLINK_ADD_UEID, SMC_NLA_EID_TABLE_ENTRY = 10, 1
NLM_F_REQUEST, NLM_F_ACK = 1, 4
HEADERS = struct.Struct("=IHHIIBBH")


def request(family: int, command: int, attribute: int, text: str) -> bytes:
    """Returns what follows the headers in the first reply."""
    value = text.encode() + b"\0"
    body = struct.pack(f"=HH{(len(value) + 3) // 4 * 4}s", 4 + len(value), attribute, value)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, NETLINK_GENERIC) as netlink:
        flags = NLM_F_REQUEST | NLM_F_ACK
        netlink.send(HEADERS.pack(HEADERS.size + len(body), family, flags, 0, 0, command, 1, 0) + body)
        return netlink.recv(8192)[HEADERS.size :]


def smc_family() -> int:
    attributes = request(GENL_ID_CTRL, CTRL_CMD_GETFAMILY, CTRL_ATTR_FAMILY_NAME, "SMC_GEN_NETLINK")
    while True:
        length, kind, value = struct.unpack_from("=HHH", attributes)
        if kind == CTRL_ATTR_FAMILY_ID:
            return int(value)
        attributes = attributes[(length + 3) // 4 * 4 :]


request(smc_family(), SMC_NETLINK_ADD_UEID, SMC_NLA_EID_TABLE_ENTRY, f"{'RSRUST-BENCH':32}")
