"""Every penalty by which one guess ranks behind another. A bonus is a negative penalty.

Unless a section says otherwise, 0.01 weighs as much as 1% of IoU between the rows that see one object. So a penalty
under 0.01 only breaks ties, one of 0.02 to 0.05 yields to clear evidence, and one of 0.1 or more is a last resort. Each
was set by hand on the tuning detectors of docs/doctor.md; benchmarks/guess_record.py shows what a change moves.
"""


def when(condition: object, penalty: float) -> float:
    return penalty if condition else 0.0


# The shapes of flat arrays. These weigh against how alike adjacent values are, from 0 to 1.
ON_GRIDS, ON_EVERY_LEVEL = -0.1, -0.25  # each file fits some grid; the files are roles with a head on each level
TINY_GRID, OBLONG_GRID = 0.3, 0.01  # the first is divided by the grid's side
CHANNELS_APART = 0.2  # channels first, times how little one channel changes with the next
# Any few lines of a grid look like a table, and a stated size outweighs that
USUAL_ROWS, USUAL_ROWS_OF_SIZE = -0.1, -0.2
ROUND_ROWS, STATED_ROWS = -0.05, -1

# Which array has which role
LAYOUTS = {"ACHW": 0.002, "HCW": 0.004, "CHWC": 0.004}  # those that few exporters use
UNUSED_ARRAYS, ANY_UNUSED_ARRAY = 0.1, 0.02  # times their share, and once
MORE_COLUMNS_THAN_ROWS = 0.05
ODD_ANCHORS_IN_FUSED = 0.002  # neither one in a cell nor YOLO's three
SHARED_SCORES, GROUPED_BY_FIELD = 0.003, 0.005  # a cell has one set of class scores; each anchor has its own
OWN_ANCHORS = -0.03  # an array holds them
KEYPOINTS_AFTER_CODES, ODD_BINS_IN_BOXES = 0.005, 0.01  # a box tensor of more than four columns
ANCHORS_IN_POINT_HEAD = 0.01  # DFL heads and heat maps have one point in a cell
CORE_ROLE_BESIDE_FUSED = 0.1  # an objectness, or four columns, beside a tensor that has boxes and scores
RARE_ROLE = 0.003  # an angle; keypoints as wide as a centre's offsets or a mask's coefficients
PROTOTYPES_LAID_OUT_APART, FEW_PROTOTYPE_CELLS, ODD_PROTOTYPE_COUNT = 0.001, 0.02, 0.01
VALUES_UNLIKE_ROLE = 0.02  # scores that are high in most rows, times their share; offsets for sizes, or the reverse
SCALES_UNLIKE_CHANNELS = 0.1  # the stated scales are for another number of channels
PADDING = -0.03  # that sizes and values both show
NEXT_SHAPE, RESHAPED = 0.002, 0.02  # each further guess at flat arrays' shapes; one against a file's own header

# What the columns mean
HIGH_SCORES = 0.1  # times a typical row's best score
CENTRENESS_BESIDE_BINS = 0.01  # a second score that is high in most rows is FCOS's, and FCOS has no bins
BINS, UNLIKE_SIDES = -0.02, 0.04  # a wide box tensor as four distributions; times how unlike those are
FINISHED, NO_CLASS_IDS = -0.03, 0.01  # finished detections, whose form is unlikely to fit by chance
ZEROS_IN_BOX = 0.03  # a column of nothing else is rather a batch index or a class
UNSORTED = 0.04  # times the share of their scores that are above the one before
LISTED_ROWS, ODD_ROOM = -0.02, 0.001  # times the logarithm of a list's rows; room for no round number of them
SEVERAL_ANCHORS = -0.02  # a cell of one wide row also passes for the first of its anchors
BOX_LAST, ODD_BINS_IN_FUSED = 0.01, 0.005
OBJECTNESS_BESIDE_BINS = 0.2  # DFL heads have none: one class and its keypoints only look like one
OBJECTNESS_AS_CLASS = 0.15
UNLIKE_CLASSES = 0.03  # an object has several, or none
BOX_FOR_EACH_CLASS = -0.01  # against as many anchors of one class
ODD_ANGLE = 0.08  # in a tensor beside a background or keypoints, which no detector of rotated boxes has
ANGLE_COLUMN, KEYPOINT_COLUMNS = 0.005, 0.01
SKIPPED_COLUMNS, SKIPPED_SCORES = 0.05, 0.1  # once, and times the share of them that look like scores
ASSUMPTION = 0.005  # for each key that is marked with CHECK
OTHER_FIELDS_THAN_STATED = 0.3

# A config's own roles on other arrays
RENAMED_TO_SUIT, RENAMED, RENAMED_AGAINST = 0.004, 0.005, 0.007  # by the role that the new name suggests
OTHER_LAYOUT, COARSEST_FIRST, STACK = 0.001, 0.001, 1e-4
AS_STATED = -0.1
VALUES_RULE_OUT_ROLE, VALUES_WEIGHT = 0.002, 1 / 20  # they count little, since a wrong setting may have spoiled them

# Typos in a quantization
EXCHANGED_SCALES_ONLY = 0.001  # and not their zero points
ZERO_POINT_SIGN, ZERO_POINT_OF_OTHER_TYPE, ZERO_POINT_MEASURED = 0.002, 0.003, 0.006
SCALE_FACTORS = {2: 0.004, 0.5: 0.005, 10: 0.006, 0.1: 0.007}
ONE_HEAD_ONLY = 0.001
PROBABILITIES_ZERO_POINT, PROBABILITIES_SCALE = 0.002, 0.005  # the usual ones, in place of those stated

# Sums of grids. IRREGULAR_GRID times each of the others weighs against the number of rows that are quite alike.
IRREGULAR_GRID = 4.0
# Each level; a change in the anchors of a cell; 5, 8, 10 or 12 of them
LEVEL, OTHER_ANCHORS, RARE_ANCHORS = 0.1, 0.5, 0.7
ROUNDED_DOWN, THREE_CELLS_TO_ONE = 1.5, 0.5  # a grid is usually halved upwards, but SSD's last one is not
COARSEST_LEVEL_FIRST, OBLONG_INPUT = 2, 2

# Box codings
UNLIKE_FAMILY = 0.05  # the tensors are unlike the family's own
NEXT_PYRAMID, NO_WHOLE_STRIDES = 0.003, 0.01  # for each likelier sum of grids; grids that no stride gives
SWAPPED_AXES, OTHER_OFFSET, IN_PIXELS, OTHER_YOLO = 0.01, 0.004, 0.005, 0.002  # against the family's usual decode
YOLOV4, YOLOV4_TINY, RARE_YOLO, DEFAULT_BOXES = 0.003, 0.002, 0.006, 0.005  # against the commonest anchors
SCALED_DISTANCES, SHARES_OF_INPUT = 0.008, 0.005  # against distances in strides; against YOLOX's sizes
ANCHOR_SCALES = {4.0: 0.0, 3.0: 0.002, 5.0: 0.03}  # EfficientDet's default, its Lite models' and D7's
OTHER_DECODE, CORNER_DECODE, EDITED_DECODE = 0.01, 0.03, 0.012  # on the same anchors
SCALES_OF_QUANTIZED_CODES = 0.1  # a typo in their quantization is likelier than unusual scales in the decode
MEASURED_QUANTIZATION = -0.02  # against one that was estimated from the codes' spread
TINY_HEAT_MAP_SIZES = 0.03  # as lengths, such sizes are objects of under 6 cells; they are rather logarithms
ROWS_IN_NO_ORDER = 0.2  # as decoded boxes, rows that go neither by cell nor by score: codes in pixels agree as well
SWAPPED_DECODED_AXES, NEXT_ANGLE = 0.02, 0.003
RARE_FORMAT, OUTSIDE_EXTENT = 0.01, 0.5  # of decoded boxes; times the share of their area that is outside
IN_PHOTO, LARGER_EXTENT = 0.01, 0.05  # the photo's pixels; times the logarithm of its side over the input's
ESTIMATED_SIZES, OVERFIT = 0.02, 0.16  # fitted to the rows that weigh them; what that gains, divided by the frames
NEXT_ESTIMATED_DECODE, NEXT_ESTIMATED_PYRAMID = 0.003, 0.01
PRESET, PRESET_SIZE, PRESET_CLASSES, PRESET_QUANTIZATION = -0.012, -0.004, -0.004, -0.02  # for each that is the same
UNLIKE_PRESET = 0.002  # for each trait of the tensors that differs

# Keypoints. These weigh against the logarithm of how well the points fit.
DECODED_KEYPOINTS, OTHER_KEYPOINTS, ODD_KEYPOINTS = 0.02, 0.05, 0.1  # another family's coding; half of one
FROM_CORNER = -0.05  # of the cell, in a family that counts so; half a cell hardly shows in the fit

# The ranking
BOX_ERROR, EACH_FAULT, ANY_FAULT = 0.5, 0.03, 0.02  # off a trial's score; between readings; among codings of one
BEYOND_USUAL_WEIGHT = 0.1  # of the part of a score above the usual agreement
BETWEEN_WEIGHT = 0.1  # of the agreement between levels and anchor shapes

# Against the user's config, in `doctor`
EACH_KEY = 0.004  # that changes
UNUSUAL, AGAINST_USUAL = 0.015, 0.03  # a coding that no preset or family has; the more that it needs to beat one
BESIDE_START_WEIGHT = 1 / 4  # of a preset's bonus, and of an edit's penalty
ODD_SIZE = 0.02  # an input whose sides are multiples of neither 32 nor 60
OTHER_ROLES, OWN_ROLES_WEIGHT = 0.01, 0.2  # a reading from the values; of the penalty of the config's own roles
TYPO_WEIGHT = 4  # of a typo's penalty, where it makes another reading
ERROR_LEFT = 0.05  # in a reading's keypoints, masks or labels

# Against a reference. These weigh against the logarithm of an error, or against the boxes that NMS gets wrong.
NEXT_PLACING, EACH_CAP = 0.01, 0.5
ODD_IOU_THRESHOLD, RARE_CAP = 0.5, 0.2  # no multiple of 0.05; any cap but max_detections
