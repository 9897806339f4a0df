"""HTTP/2, for the sites that want it.

A connection carries one request at a time, as HTTP/1.1's do. So a cancelled or stalled exchange
costs no other, and the pool and the address rule are the same for both.
"""

from collections import deque

import h2.config
import h2.connection
import h2.errors
import h2.events
import h2.exceptions
import h2.settings

from crawlkit.model.errors import FetchError
from crawlkit.net.connection import Connection, Http1Required
from crawlkit.net.errors import BodyCutOff
from crawlkit.net.routes import OpenStream, Route
from crawlkit.net.wire import MAX_HEAD_SIZE, ResponseHead, request_head
from crawlkit.web.headers import RawHeaders, header
from crawlkit.web.urls import Url

_WINDOW = 4 * 2**20  # The default, 64 KiB for each round trip, would throttle large bodies.
_HTTP1_ONLY = (b"host", b"connection", b"keep-alive", b"proxy-connection", b"upgrade", b"te")


class _GracefulShutdown(h2.connection.H2ConnectionStateMachine):
    """h2 refuses every frame after a GOAWAY, but servers send that ahead of their last answer."""

    def process_input(self, input_: h2.connection.ConnectionInputs) -> list[h2.events.Event]:
        if input_ is h2.connection.ConnectionInputs.RECV_GOAWAY:
            return []
        return super().process_input(input_)


class Http2Connection(Connection):
    """HTTP/2 over a TLS stream on which the server chose it."""

    def __init__(self, route: Route, opened: OpenStream) -> None:
        super().__init__(route, opened)
        config = h2.config.H2Configuration(validate_inbound_headers=False)
        self._h2 = h2.connection.H2Connection(config)
        self._h2.state_machine = _GracefulShutdown()
        self._h2.initiate_connection()
        codes = h2.settings.SettingCodes
        self._h2.update_settings(
            {
                codes.ENABLE_PUSH: 0,
                codes.INITIAL_WINDOW_SIZE: _WINDOW,
                codes.MAX_HEADER_LIST_SIZE: MAX_HEAD_SIZE,
            }
        )
        self._h2.increment_flow_control_window(_WINDOW)
        self._stream_id = 0
        self._head: RawHeaders = []
        self._pieces: deque[bytes] = deque()
        self._ended = False
        self._closing = False  # No further request may be sent.

    async def send_request(
        self, method: str, url: Url, headers: RawHeaders, body: bytes
    ) -> ResponseHead:
        target = url.target.encode()
        request_head(method, target, headers)  # Refuses the characters that HTTP/1.1 would.
        headers = [(name.lower(), value) for name, value in headers]
        fields = [
            (b":method", method.encode()),
            (b":authority", header(headers, b"host") or b""),
            (b":scheme", b"https"),
            (b":path", target),
            *(field for field in headers if field[0] not in _HTTP1_ONLY),
        ]
        self.answered = False
        self._ended = False
        self._head = []
        self._pieces.clear()
        try:
            self._stream_id = self._h2.get_next_available_stream_id()
            self._h2.send_headers(self._stream_id, fields, end_stream=not body)
            await self._send_body(memoryview(body))
        except h2.exceptions.H2Error as error:
            raise _failure(error) from None
        while not self._head:
            await self._send_and_receive()
        status = header(self._head, b":status") or b""
        if not status.isdigit() or len(status) != 3:
            raise FetchError("the answer has no usable HTTP status")
        received = [field for field in self._head if not field[0].startswith(b":")]
        return ResponseHead(int(status), received, http_version="HTTP/2", reason="")

    async def read(self) -> bytes:
        while not self._pieces and not self._ended:
            await self._send_and_receive()
        return self._pieces.popleft() if self._pieces else b""

    def is_reusable(self) -> bool:
        return self._ended and not self._closing

    async def _send_body(self, body: memoryview) -> None:
        """Sends as flow control allows, and stops if the server answers early."""
        while body and not self._head:
            room = self._h2.local_flow_control_window(self._stream_id)
            size = min(room, self._h2.max_outbound_frame_size)
            if size > 0:
                self._h2.send_data(
                    self._stream_id, bytes(body[:size]), end_stream=size >= len(body)
                )
                body = body[size:]
            else:
                await self._send_and_receive()
        if body:  # The request was left unfinished.
            self._closing = True

    async def _send_and_receive(self) -> None:
        await self.stream.send(self._h2.data_to_send())
        data = await self.stream.receive()
        if not data:
            raise self._ended_early("the connection closed")
        try:
            for event in self._h2.receive_data(data):
                self._handle(event)
        except h2.exceptions.H2Error as error:
            raise _failure(error) from None

    def _handle(self, event: h2.events.Event) -> None:
        if isinstance(event, h2.events.ConnectionTerminated):
            self._closing = True
            self._check_http1_required(event.error_code)
            if (event.last_stream_id or 0) < self._stream_id:
                raise FetchError("the server closed the HTTP/2 connection without an answer")
        elif getattr(event, "stream_id", None) != self._stream_id:
            return
        elif isinstance(event, h2.events.ResponseReceived):
            self.answered = True
            self._head = [(bytes(name), bytes(value)) for name, value in event.headers]
        elif isinstance(event, h2.events.DataReceived):
            self._h2.acknowledge_received_data(event.flow_controlled_length, self._stream_id)
            if event.data:
                self._pieces.append(event.data)
        elif isinstance(event, h2.events.StreamEnded):
            self._ended = True
        elif isinstance(event, h2.events.StreamReset) and not self._ended:
            self._check_http1_required(event.error_code)
            raise self._ended_early("the server reset the HTTP/2 stream")

    def _check_http1_required(self, error_code: int | None) -> None:
        if error_code == h2.errors.ErrorCodes.HTTP_1_1_REQUIRED and not self._head:
            raise Http1Required

    def _ended_early(self, how: str) -> FetchError:
        if self._head:
            return BodyCutOff(f"{how} before the end of the body")
        return FetchError(f"{how} without an answer")


def _failure(error: Exception) -> FetchError:
    # h2's message can quote a header, and so a cookie.
    return FetchError(f"HTTP/2 failed: {type(error).__name__}")
