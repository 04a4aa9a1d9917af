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
JUMP = 1.5  # times the largest step between real cells, by which the first of a padding differs from the last real one
LESS_SMOOTH = 0.3  # than the best guess at flat arrays' shapes, up to which another is tried

# Scores
SURE = 0.5  # there is an object
EMPTY_ROW = 0.45  # a typical row's best score is below this, whatever the model
CONFIDENT = 0.3  # below this, a real detector's rows agree on little
FAINT = 0.15  # a frame whose best score is below this shows no object
FLOOD = 0.25  # the share of rows with a sure score that no scene explains; measured: at most 0.03
FLOOD_OF_QUERIES = 0.95  # the same among a few hundred rows
SPARSE_SCORES = 0.02, 0.05  # an array of scores has at most this share of sure values, and at most this median

# Probabilities and logits
SLACK = 0.02  # how far float16 or a rounded scale can carry a probability outside 0 to 1
OUT_OF_RANGE = 0.05  # and how far outside, beyond a step, is a fault
SOFTMAX_SLACK = 0.005, 0.25  # of a row's sum: in floats, and at most in quantized values
LOG_SOFTMAX_SLACK = 0.1, 0.03  # of its highest value above 0, and of a typical row's sum
LOW_PROBABILITY, LOW_LOGIT = 0.15, -1.5  # the median of a class's scores is below this, since most rows see nothing
NEGATIVE_LOGITS, MOSTLY_NEGATIVE = 0.85, 0.7  # the share of a class's logits that is negative: to propose, to confirm
NEGATIVE_LOGIT, LARGEST_LOGIT = -0.5, 30  # some logit is below the first, and a typical one below the second
SIGMOID_OF_LOW = 0.53  # a second sigmoid leaves the lowest score between a half and this

# Quantization
PROBABILITY_LEVELS, LOGIT_LEVELS = (17, 48), (6, 12)  # up to so many steps from 5% to 95% are collapsed, and coarse
LATTICE = 0.7, 0.05  # few dequantized values fill this share of their steps, and lie within this share of one
CAPPED = 0.55  # the highest probability that a scale must allow
USUAL_LOGITS, LOWEST_LOGIT = (-24, -3.2), -40  # of an empty cell; measured: -20 to -5
LEVEL_LOGITS = 1.4, 0.7  # one level's typical logit, of the other levels'
BIN_SPANS = 1.5, 30  # of the logits of a box's side; measured: 3.6 to 8
SATURATED = 0.05  # the share of the best rows' box codes at the ends of their type; measured: none

# The background and the objectness
ONE_SURE_CLASS = 1.5  # beside a background, a row has fewer sure columns than this on average
BACKGROUND_LOGIT = -0.7  # a background's median is above this, which a sigmoid makes a third
SILENT = 0.03  # the best score of a background column that is trained under a sigmoid
CLASS_OF_OBJECT, ONLY_CLASS_OF_OBJECT = 0.35, 0.6  # the best class's score where the objectness is high
UNTRAINED_CLASS = 0.1  # and in an empty row, which the classes beside an objectness are not trained on
TRAINED_CLASS = 0.02  # classes that are trained on empty rows are below this there
FAR_LOWER = 300, 0.003  # times below a best class above this; measured: another class is at most 50 times below
POINTS_AGREE = 0.3  # `KeypointFit.score`; measured: 0.67 to 2.5 under the right coding
SECOND_CLASS = 0.25  # of an object's best class score, which its next one stays below
LOST_SCORES = 0.1  # of a sum of classes, which quantized classes round to 0

# Box codes
# A typical coordinate below the first is a fraction of the input; above the second, pixels
FRACTIONS, PIXELS = 1.5, 4.0
FILLER = 0.4  # if this share of the rows has one value, they are filler
WITHIN_CELL = 1.5  # a centre's offset in cells is below this
SPREAD_OF_COORDINATES = 0.2  # a standard deviation; fractions that cover the input evenly have 0.29
NEGATIVE_CORNERS = 0.15  # the share of rows that may start outside the input without being corners
ORDERED_CORNERS, CORNERS_FOLLOW = 0.95, 0.8  # the share of far corners beyond the near one; else their correlation
MOST_BINS, UNLIKE_SIDES = 64, 0.6  # a box's four distributions are less unlike than this

DEGREES = 10, 30  # an angle above these is perhaps, and surely, in degrees

# Decoded boxes. Distances are shares of the input's side.
SPREAD_OF_ANCHORS, ON_ANCHOR = 0.15, 0.08  # where anchors spread this much, codes this near to their own are boxes
OVERHANG, CORNERED = 0.1, 0.15  # how far centres may lie outside the input; a typical one lies further in than this
NEAR_GRID, ON_CELLS = 0.12, 0.05  # of the centres' reach from an input's side, and of a centre from its cell
OTHER_GRID, OTHER_SHAPE, OTHER_REACH, OTHER_EDGE = 0.02, 0.07, 0.15, 0.2  # the difference that contradicts a size
MISFIT = 0.15  # a format that puts this much more of the boxes outside than the best one is not tried
DUPLICATES = 0.75, 0.75  # NMS is still due if at this IoU this share of the confident rows has a duplicate

# Agreement: the mean IoU of a row's box with that of its closest partner
USUAL = 0.82  # measured: 0.82 to 0.97
CONVINCING = 0.7  # the least that convinces
REFUTED = 0.55  # and below this the rows disagree
UNRELATED = 0.2  # below this, not even a crowd or a single frame explains it
SAME_OBJECT = 0.5  # two rows see one object; measured between neighbouring cells, levels or shapes: 0.7 or more
DOUBTFUL_BETWEEN = 0.65  # between levels or shapes: below this, doctor warns though it knows nothing better
SUPPORT, FIRM_SUPPORT = 4, 12  # confident rows that have a partner: fewer show nothing; and nothing for sure
ENOUGH_FRAMES = 3  # on one crowded photo, a weak detector's rows agree as little as 0.23 under the right config
SMALL = 0.15  # a box's side, of the input's, under which adjacent cells may see different objects; measured: up to 0.12
INSIDE, OUTSIDE = 0.7, 0.5  # the share of the boxes' area in the input that is odd, and wrong; measured: 0.93 or more
SQUARE_CELLS = 0.85, 1.18  # the aspect ratio of the finest cells, if the input's size is right
COVER_SLACK = 0.1, 1.2  # a level's anchors cover the input's side to within this share and so many cells
OFF_CENTRE = 0.35  # of a cell, by which a typical box's centre misses its middle; a wrong offset gives a half

# Slopes: how much of the gap between two anchors their codes make up
ADJACENT = 0.6, 2.5  # two cells: at least this near as the nearest, and at most so many anchor sizes apart
SCATTER = 0.35  # of the slopes in one frame, above which it shows a crowd
SLOPES = {
    6: (0.75, 1.12),
    3: (0.66, 1.15),
    0: (0.56, 1.3),
}  # that are right, from so many frames; one can fall far short
POSSIBLE_SLOPES = (
    0.48,
    1.35,
)  # beyond these, on several frames, the scale is surely wrong; measured: 0.52 on a fine grid
AXES_DIFFER = 0.15  # beyond their scatter, for x and y to get scales of their own

# Keypoints, angles and masks
OFF_BOX, FULL_COVER = 0.03, 0.35  # the IoU of keypoints' bounds with their box: not its points; no better from here
POINTS_MOVED = 0.01, 0.3  # two codings differ if they move points by this share of a box in this share of the rows
CLEAR_KEYPOINT_GAIN = 0.15
ANGLE_SPANS = 0.2, 6.346  # in radians: angles span more than the first, and at most a turn and 1%
MASK_SHARES = 0.1, 0.95  # a mask fills more than the first of its box, and less than the second of the input

# The search. A gain or a lead is in IoU, as the penalties are.
# Whose scores are checked; that are ranked; and of each, that are tried
CHECKED_READINGS, READINGS, PYRAMIDS = 24, 6, 5
FAR_LIKELIER = 0.05  # a reading this far ahead leaves the others out, even if it lacks a scale
NEXT_READING, NEXT_NEARBY_READING = 0.02, 0.006  # and this far ahead if it convinces: in `init`; in `doctor`
MEASUREMENTS = 3  # of a scale, each on the boxes that the one before gave
LARGEST_LOGARITHM, TINY_SIZES = 6, 5.5  # of a typical size code; a heat map's sizes under this are rather logarithms
NEEDS_NO_SIZES = 0.85  # with this agreement from points alone, no anchor sizes are estimated
UNSUPPORTED, SINGLE_BY_DESIGN = 0.5, 0.65  # stand in for the agreement where rows do not repeat each other; need not
USUAL_BETWEEN = 0.9  # of the agreement, stands in for that between levels where too few pairs show it
SAME_BOXES, EQUAL_BOXES = 0.95, 0.985  # the mean IoU from which two configs are no rivals; and a key is not worth a fix
CLOSE_RIVAL = 0.03  # a lead that does not rule a rival out
IN_PADDING, OUT_OF_PADDING = 0.05, 0.01  # the share of the boxes' area that rules a letterbox out; and that is none

# What `init` refuses
SIZE_FITS = 0.8, 0.92  # a score from which no other input size is looked for; and not even the stated one turned
STANDS_OUT = 0.4, 12  # among many rows, the best score and its logit's distance from the rest, in median deviations
SMOOTH_SCORES = 0.5  # the correlation of adjacent cells' scores; noise has none

# What `doctor` calls wrong
CLEAR_GAIN = 0.02  # that a change of convention needs, besides exceeding its standard error over the frames
CLEAR_SCALE_GAIN = 0.06  # that a change of scale needs: a model leans on its anchors, so larger scales gain up to 0.04
CLEAR_BETWEEN = 0.12  # or that it needs between levels and shapes; a half-cell offset costs 0.2 there
CLEAR_SCORE_GAIN = 0.1  # that another reading needs
NO_LOSS = 0.01  # a rival this little behind is as good
ANOTHER_DECODE = 0.8  # the agreement that a fix needs to change the decode's type
ODD_THRESHOLD = 0.9  # a score threshold from this up is wrong if it turns one sure object away

# What is `likely`
SHAPES_AGREE = 0.8  # between anchor shapes and levels; measured: 0.88 or more, and 0.76 on one weak detector
SOME_BETWEEN = 0.04  # a gain between them that rules a rival out
CLOSE_READING, CLOSE_CONVENTION = 0.01, 0.01  # a lead that does not rule out other roles; another format of final rows
ON_EDGE = 0.15  # of a cell, within which a box ends at the input's edge
MORE_ON_EDGES = 2, 0.02  # the factor, and then the sum, by which one coding clearly has more such boxes than another
RIGHT_AT_EDGES, WRONG_AT_EDGES = (0.7, 0.85, 1), (0.3, 0.45, 1.3, 1.6, 2)  # sizes at which most of them do
SECOND_CLASS = 0.45  # a typical sure row's second score is below this

# Against a reference. A mismatch is about the share of detections that differ, plus the mean loss of IoU and score.
REFERENCE_MET, REFERENCE_NEAR = 0.9, 0.75  # of its detections, and their IoU: a right config's; its int8 build's
ROUNDING, OTHER_ARITHMETIC = 2e-4, 2e-3  # the mismatch from rounding; from another framework's, or from whole pixels
GOOD_FIT = 0.05  # a mismatch at which no other reading is tried
