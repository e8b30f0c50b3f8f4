"""What the reader refuses. Each is far above what real networks need; docs/models.md names the main ones."""

MAX_FILE_BYTES = 2**31  # protobuf's own limit: larger models keep their weights in external files
MAX_STRUCTURE_BYTES = 256 * 2**20  # the file without its weights
MAX_NODES = 200_000  # with functions inlined and loops unrolled
MAX_FIELDS = 5 * MAX_NODES  # nodes, tensors and recorded shapes together
MAX_NESTING = 24  # subgraphs and functions inside one another
MAX_RANK = 16
MAX_ELEMENTS = 2**48
MAX_SEQUENCE_LENGTH = 4096
MAX_LOOP_PASSES = 1024  # a longer loop is read for one pass, and is not refused

MAX_STORED_BYTES = 4 * 1024  # a larger tensor is a weight, whose values are stepped over
MAX_FOLDED_ELEMENTS = 2**16  # in one constant that a shape depends on
MAX_FOLDED_TOTAL = 2**21  # read and written in working them all out
