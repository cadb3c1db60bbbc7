"""The bounds on what a client can make the server hold. docs/protocol.md lists them."""

MAX_CLIP_BYTES = 20 << 20
MAX_MESSAGE_BYTES = 28 << 20  # such a clip in base64
MAX_MESSAGE_VALUES = 200_000  # a value of one byte can take 70 once it is parsed
MAX_JSON_FIELDS = 40_000  # each takes several times as long to parse as another value
MAX_MSGPACK_VALUES = 40_000  # they are slower to count, and the largest message that can be valid has half as many
MAX_HEADER_BYTES = 1 << 20
HEADER_SECONDS = 60.0  # for a connection to bring a request's headers
MAX_CONNECTIONS = 16_384  # sockets and requests
MAX_HELD_BYTES = 2 << 30  # of messages, bodies, clips and audio that is not streamed, over all clients
UNCOUNTED_BYTES = 16 << 10  # a connection's messages or headers count only past this, so a full server still hears text
MAX_UNFINISHED_HEADER_BYTES = 64 << 20  # of such larger headers, in one front end; their keys are not known yet
MAX_TURN_CHARACTERS = 100_000
MAX_TURNS_PER_SOCKET = 64
MAX_WAITING_REPLIES = 1024  # that are not streamed, and wait for spare capacity
MAX_CHAT_CHARACTERS = 1_000_000
MAX_CHAT_MESSAGES = 2000
MAX_UNREAD_SECONDS = 12.0  # of audio made ahead of a turn's reader
IDLE_TURN_SECONDS = 300.0  # with no text coming in and no audio going out
MAX_QUIET_SECONDS = 60.0  # the same on a full server, added up over a connection's turns
MAX_TOKEN_SECONDS = 24 * 3600
EXPIRED_SOCKET_SECONDS = 30.0  # for which a socket with no turn outlives its token
MAX_WHOLE_SECONDS = 3 * 3600  # of audio that is not streamed, and so is held in memory
