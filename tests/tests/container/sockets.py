"""Uses sockets as programs do, and prints what it sees. The output must be the same in a sandbox."""

import array
import errno
import os
import select
import socket
import threading
from collections.abc import Callable

HERE = "127.0.0.1"


def outcome(call: Callable[[], object]) -> object:
    try:
        return call()
    except OSError as error:
        return errno.errorcode[error.errno or errno.ETIMEDOUT]


def udp() -> socket.socket:
    made = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    made.bind((HERE, 0))
    return made


def datagrams() -> None:
    server, first, second = udp(), udp(), udp()
    print("type", server.getsockopt(socket.SOL_SOCKET, socket.SO_TYPE), outcome(server.getpeername))
    first.connect(server.getsockname())
    os.write(first.fileno(), b"written")
    first.sendmsg([b"in ", b"parts"])
    second.sendto(b"addressed", server.getsockname())
    print("read", os.read(server.fileno(), 99))
    print("peek", server.recvfrom(2, socket.MSG_PEEK) == (b"in", first.getsockname()))
    print("cut", server.recvmsg(4)[:3])
    print("sender", server.recvfrom(99) == (b"addressed", second.getsockname()))
    server.setblocking(False)
    print("empty", outcome(lambda: server.recvfrom(1)), select.select([server], [], [], 0)[0])
    server.setblocking(True)
    threading.Timer(0.1, lambda: first.send(b"late")).start()
    print("waited", server.recvfrom(99)[0])
    server.setsockopt(socket.IPPROTO_IP, socket.IP_RECVTOS, 1)
    first.send(b"")
    print("control", server.recvmsg(9, 64)[:2])
    for number in range(100):
        first.send(b"%d" % number)
    print("in order", [server.recv(9) for _ in range(100)] == [b"%d" % number for number in range(100)])
    address = server.getsockname()
    server.close()
    print("free again", outcome(lambda: socket.socket(socket.AF_INET, socket.SOCK_DGRAM).bind(address)))


def streams() -> None:
    with socket.socket() as finder:
        finder.bind((HERE, 0))
        address = finder.getsockname()
    server = socket.socket()
    server.bind(address)
    server.listen()
    print("listen again", outcome(server.listen))
    client = socket.socket()
    client.setblocking(False)
    print("under way", outcome(lambda: client.connect(address)))
    accepted, _ = server.accept()
    print("again", outcome(lambda: client.connect(address)), outcome(lambda: client.connect(address)))
    print("peer", client.getpeername() == address, outcome(lambda: accepted.bind((HERE, 0))))
    accepted.sendmsg([b"a", b"b"])
    select.select([client], [], [])
    print("got", client.recv(9))
    client.close()
    print("closed", accepted.recv(1))
    server.close()
    print("gone", outcome(lambda: socket.socket().connect(address)))


def unix() -> None:
    os.umask(0o077)
    server, client = (socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) for _ in range(2))
    server.bind("log.sock")
    client.connect("log.sock")
    writer = threading.Thread(target=lambda: [client.send(b"x" * 1000) for _ in range(2000)])
    writer.start()
    print("none lost", sum(len(server.recv(2000)) for _ in range(2000)))
    print("named", server.getsockname(), oct(os.stat("log.sock").st_mode))
    os.unlink("log.sock")
    for kind in socket.SOCK_STREAM, socket.SOCK_DGRAM:
        left, right = socket.socketpair(type=kind)
        counter = os.eventfd(7)
        left.sendmsg([b"x"], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [counter]))])
        print("passed", os.eventfd_read(socket.recv_fds(right, 1, 1)[1][0]))


datagrams()
streams()
unix()
for _ in range(5000):
    socket.socket(socket.AF_INET, socket.SOCK_DGRAM).close()
print("interfaces", socket.if_nameindex())
