"""What one model can hold."""

# Past these, the input is refused.
MAX_CLASSES = 20_000
MAX_LABELS = 2000  # in multi-label data, where each distinct set of labels counts as a class
MAX_WORDS = 16_000_000  # in one column
MAX_CHARACTERS = 50_000_000  # in one text
MAX_COLUMNS = 500
MAX_WIDTH = 4096  # numbers in one vector, whose covariance matrix then takes 134 MB
MAX_SPARSE_WIDTH = 1 << 30  # columns of a sparse matrix

# These bound the work of training.
MAX_SAMPLE_TOKENS = 3_000_000  # in the rows that are kept for all but the counts of words
MAX_CONTEXT_FEATURES = 400_000  # stems that are kept, and as many pairs of each kind
MAX_LINEAR_CLASSES = 2000  # with more, there is no linear view
MAX_LINEAR_FEATURES = 600_000
MAX_LINEAR_WEIGHTS = 3_000_000  # shared evenly among the classes, which each keep their largest
