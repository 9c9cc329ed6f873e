"""Answers for a relay to give in the service's place."""


def answered(status, body=b""):
    return b"HTTP/1.1 %d Fault\r\ncontent-length: %d\r\n\r\n%b" % (status, len(body), body)


INTERNAL_ERROR = answered(500, b'{"status":500,"code":"internal_error","detail":"A bug."}')
