"""Compression, which trio-websocket leaves to the wsproto connection that it is given."""

import dataclasses
import re
import zlib

from wsproto import ConnectionType, WSConnection
from wsproto.events import AcceptConnection, Event, Request, TextMessage
from wsproto.extensions import PerMessageDeflate
from wsproto.frame_protocol import CloseReason, FrameDecoder, FrameProtocol, Opcode, RsvBits

Codec = FrameDecoder | FrameProtocol

# zlib cannot keep to the RFC's smallest window, of 8 bits.
_PARAMETER = re.compile(
    r"(client|server)_(no_context_takeover|max_window_bits=(9|1[0-5]))|client_max_window_bits"
)


class _Deflate(PerMessageDeflate):
    _in_control_frame = False

    # The base class forgets that a message is compressed if a ping or pong falls between its fragments.
    def frame_inbound_header(
        self, proto: Codec, opcode: Opcode, rsv: RsvBits, payload_length: int
    ) -> CloseReason | RsvBits:
        self._in_control_frame = opcode.iscontrol()
        if self._in_control_frame:
            return RsvBits(False, False, False)
        return super().frame_inbound_header(proto, opcode, rsv, payload_length)

    def frame_inbound_payload_data(self, proto: Codec, data: bytes) -> bytes | CloseReason:
        return data if self._in_control_frame else super().frame_inbound_payload_data(proto, data)

    def frame_inbound_complete(self, proto: Codec, fin: bool) -> bytes | CloseReason | None:
        return None if self._in_control_frame else super().frame_inbound_complete(proto, fin)

    def frame_outbound(
        self, proto: Codec, opcode: Opcode, rsv: RsvBits, data: bytes, fin: bool
    ) -> tuple[RsvBits, bytes]:
        # Requests are short, or are images, so our client sends them as they are.
        if proto.client:
            return rsv, data
        if self._compressor is None:
            # zlib's default table would be most of an idle connection's memory, and gains little here.
            # Its default level is three times slower on long results, for 2 to 7% fewer bytes.
            self._compressor = zlib.compressobj(4, wbits=-self.server_max_window_bits, memLevel=4)
        return super().frame_outbound(proto, opcode, rsv, data, fin)

    def accept(self, offer: str) -> bool | str | None:
        """RFC 7692, 7: decline an offer with a parameter that is unknown, invalid or given twice."""
        parameters = re.sub(r'[\s"]', "", offer).split(";")[1:]
        names = {parameter.partition("=")[0] for parameter in parameters}
        if self.enabled() or len(names) < len(parameters) or not all(map(_PARAMETER.fullmatch, parameters)):
            return None
        return super().accept(";".join([self.name, *parameters]))


class Deflating(WSConnection):
    """Offers or accepts permessage-deflate. With a peer that does not, frames skip the extension."""

    def __init__(self, *, client: bool) -> None:
        super().__init__(ConnectionType.CLIENT if client else ConnectionType.SERVER)
        self._deflate = _Deflate()

    def send(self, event: Event) -> bytes:
        if type(event) is Request or type(event) is AcceptConnection:
            event = dataclasses.replace(event, extensions=[self._deflate])
        return super().send(event)

    def frame(self, text: bytes) -> bytes:
        """A text message. One that needs neither mask nor compression is only a length and the text."""
        if self.client or self._deflate.enabled() or (size := len(text)) > 0xFFFF:
            return super().send(TextMessage(text.decode()))
        return b"\x81%c%b" % (size, text) if size < 126 else b"\x81\x7e%b%b" % (size.to_bytes(2), text)
