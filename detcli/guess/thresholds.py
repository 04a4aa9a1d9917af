"""The cut-offs on which a column's meaning, a finding or a verdict rests. penalties.py has what ranks the guesses.

"Measured" gives the range on the right configs of docs/doctor.md. The others were set by hand on its tuning detectors.
"""

# Shares of the rows or columns
SOME, MOST, NEARLY_ALL = 0.1, 0.6, 0.9

# Rows
ENOUGH_ROWS = 48  # fewer may be a model's final detections, of which nothing can be expected
FEW_ROWS = 1000  # up to this many may be a transformer's queries or a model's final detections
TOP_ROWS = 48  # of each frame are weighed: several objects of about ten rows each
PAIRED_SCORE, NEIGHBOUR_SCORE = 0.03, 0.3  # of a row's score, from which another may, and must, see its object
LESS_SMOOTH = 0.3  # than the best guess at flat arrays' shapes, up to which another is tried

# Scores
SURE = 0.5  # there is an object
EMPTY_ROW = 0.45  # a typical row's best score is below this, whatever the model
CONFIDENT = 0.3  # below this, a real detector's rows agree on little
FAINT = 0.15  # a frame whose best score is below this shows no object
FLOOD = 0.25  # the share of rows with a sure score that no scene explains; measured: at most 0.03
SPARSE_SCORES = 0.02, 0.05  # an array of scores has at most this share of sure values, and at most this median

# Probabilities and logits
SLACK = 0.02  # how far float16 or a rounded scale can carry a probability outside 0 to 1
SOFTMAX_SLACK = 0.005, 0.25  # of a row's sum: in floats, and at most in quantized values
LOG_SOFTMAX_SLACK = 0.1, 0.03  # of its highest value above 0, and of a typical row's sum
LOW_PROBABILITY, LOW_LOGIT = 0.15, -1.5  # the median of a class's scores is below this, since most rows see nothing
NEGATIVE_LOGITS = 0.85  # and this share of its logits is negative
NEGATIVE_LOGIT, LARGEST_LOGIT = -0.5, 30  # some logit is below the first, and a typical one below the second

# The background and the objectness
BACKGROUND_LOGIT = -0.7  # a background's median is above this, which a sigmoid makes a third
SILENT = 0.03  # the best score of a background column that is trained under a sigmoid
CLASS_OF_OBJECT, ONLY_CLASS_OF_OBJECT = 0.35, 0.6  # the best class's score where the objectness is high
UNTRAINED_CLASS = 0.1  # and in an empty row, which the classes beside an objectness are not trained on
FAR_LOWER = 300, 0.003  # times below a best class above this; measured: another class is at most 50 times below
LOST_SCORES = 0.1  # of a sum of classes, which quantized classes round to 0

# Box codes
PIXELS = 4.0  # a typical coordinate above this is in pixels, and not a fraction of the input
WITHIN_CELL = 1.5  # a centre's offset in cells is below this
SPREAD_OF_COORDINATES = 0.2  # a standard deviation; fractions that cover the input evenly have 0.29
NEGATIVE_CORNERS = 0.15  # the share of rows that may start outside the input without being corners
ORDERED_CORNERS, CORNERS_FOLLOW = 0.95, 0.8  # the share of far corners beyond the near one; else their correlation
MOST_BINS, UNLIKE_SIDES = 64, 0.6  # a box's four distributions are less unlike than this

# Agreement
USUAL = 0.82  # mean IoU of a row's box with its closest rival's; measured: 0.82 to 0.97 under the right config
CONVINCING = 0.7  # the least that convinces
REFUTED = 0.55  # and below this the rows disagree
BETWEEN_SHAPES = 0.5  # the same for nearby rivals of another level or anchor shape; measured: 0.7 or more
DOUBTFUL_BETWEEN = 0.65  # below this, doctor warns though it knows nothing better
INSIDE = 0.7  # the share of a box's area that lies in the input; measured: 0.93 or more
ENOUGH_FRAMES = 3  # on one crowded photo, a weak detector's rows agree as little as 0.23 under the right config
SMALL = 0.15  # a box's side, of the input's, under which adjacent cells may see different objects; measured: up to 0.12
SUPPORT = 4  # confident rows that have a rival; fewer show nothing
SATURATED = 0.05  # the share of the best rows' box codes at the ends of their type; measured: none

# The search. A penalty or a gain is a share of the IoU between rows that see one object.
KEY_PENALTY = 0.004  # for each key that doctor changes
UNUSUAL = 0.015  # for a recipe that no framework has by default
CLEAR_GAIN = 0.02  # that a change of convention needs, besides exceeding the spread between frames
CLEAR_SCALE_GAIN = 0.06  # that a change of scale needs: a model leans on its anchors, so larger scales gain up to 0.04
CLEAR_BETWEEN = 0.12  # or that it needs between levels and shapes; a half-cell offset costs 0.2 there
SAME_BOXES = 0.95  # mean IoU from which two configs give the same boxes
READINGS = 6  # of the tensors, for which recipes are tried
PYRAMIDS = 5  # of each reading, on which recipes are tried
ROUNDS = 3  # of single edits to the best config so far
FAR_LIKELIER = 0.05  # in penalty: a reading that is this far behind another is not considered beside it
