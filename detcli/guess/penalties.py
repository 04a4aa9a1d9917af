"""Every penalty by which one guess ranks behind another. A bonus is a negative penalty.

All are on one scale, on which 0.01 weighs as much as 1% of IoU between the rows that see one object. So a penalty
under 0.01 only breaks ties, one of 0.02 to 0.05 yields to clear evidence, and one of 0.1 or more is a last resort. Each
was set by hand on the tuning detectors of docs/doctor.md; benchmarks/guess_record.py shows what a change moves.
"""


def when(condition: object, penalty: float) -> float:
    return penalty if condition else 0.0


# The shapes of flat arrays. These weigh against how alike adjacent values are, from 0 to 1.
ON_GRIDS, ON_EVERY_LEVEL = -0.1, -0.25  # each file fits some grid; the files are roles with a head on each level
TINY_GRID, OBLONG_GRID = 0.3, 0.01  # the first is divided by the grid's side
CHANNELS_APART = 0.2  # channels first, times how little one channel changes with the next
USUAL_ROWS, USUAL_ROWS_OF_SIZE = (
    -0.1,
    -0.2,
)  # any few lines of a grid look like a table, and a stated size outweighs that
ROUND_ROWS, STATED_ROWS = -0.05, -1

# Which array has which role
LAYOUTS = {"ACHW": 0.002, "HCW": 0.004, "CHWC": 0.004}  # those that few exporters use
UNUSED_ARRAYS, ANY_UNUSED_ARRAY = 0.1, 0.02  # times their share, and once
MORE_COLUMNS_THAN_ROWS = 0.05
ODD_ANCHORS_IN_FUSED = 0.002  # neither one in a cell nor YOLO's three
KEYPOINTS_AFTER_CODES, ODD_BINS_IN_BOXES = 0.005, 0.01  # a box tensor of more than four columns
ANCHORS_IN_POINT_HEAD = 0.01  # DFL heads and heat maps have one point in a cell
CORE_ROLE_BESIDE_FUSED = 0.1  # an objectness, or four columns, beside a tensor that has boxes and scores
RARE_ROLE = 0.003  # an angle; keypoints as wide as a centre's offsets or a mask's coefficients
PROTOTYPES_LAID_OUT_APART, FEW_PROTOTYPE_CELLS, ODD_PROTOTYPE_COUNT = 0.001, 0.02, 0.01
VALUES_UNLIKE_ROLE = 0.02  # scores that are high in most rows, times their share; offsets for sizes, or the reverse
SCALES_UNLIKE_CHANNELS = 0.1  # the stated scales are for another number of channels
NEXT_SHAPE, RESHAPED = 0.002, 0.02  # each further guess at flat arrays' shapes; one against a file's own header

# What the columns mean
HIGH_SCORES = 0.1  # times a typical row's best score
CENTRENESS_BESIDE_BINS = 0.01  # a second score that is high in most rows is FCOS's, and FCOS has no bins
BINS, UNLIKE_SIDES = -0.02, 0.04  # a wide box tensor as four distributions; times how unlike those are
ROWS_BY_CLASS, CLASS_IDS = -0.02, -0.03  # final detections, whose form is unlikely to fit by chance
SEVERAL_ANCHORS = -0.02  # a cell of one wide row also passes for the first of its anchors
BOX_LAST, ODD_BINS_IN_FUSED = 0.01, 0.005
OBJECTNESS_BESIDE_BINS = 0.2  # DFL heads have none: one class and its keypoints only look like one
OBJECTNESS_AS_CLASS = 0.15
ANGLE_COLUMN, KEYPOINT_COLUMNS = 0.005, 0.01
SKIPPED_COLUMNS, SKIPPED_SCORES = 0.05, 0.1  # once, and times the share of them that look like scores
ASSUMPTION = 0.005  # for each key that is marked with CHECK
OTHER_FIELDS_THAN_STATED = 0.3

# The same, from shapes alone
FOUR_CLASSES, CLASS_IDS_OF_MANY_ROWS = 0.01, 0.02
OBJECTNESS_CHANNELS_FIRST = 0.03  # with one anchor in a cell, such a head is YOLOv8's and not YOLOX's
FINAL_ROW, POSE_ROW, PLAIN_ROW_ON_GRID = -0.02, -0.002, 0.02
EACH_CLASS = 0.0005  # few classes are likelier than many, unless they are COCO's
ANGLE_OFF_GRID = 0.1

# A config's own roles on other arrays
RENAMED_TO_SUIT, RENAMED, RENAMED_AGAINST = 0.004, 0.005, 0.007  # by the role that the new name suggests
OTHER_LAYOUT, COARSEST_FIRST = 0.001, 0.001
VALUES_RULE_OUT_ROLE, VALUES_WEIGHT = 0.002, 1 / 20  # they count little, since a wrong setting may have spoiled them

# Typos in a quantization
EXCHANGED_SCALES_ONLY = 0.001  # and not their zero points
ZERO_POINT_SIGN, ZERO_POINT_OF_OTHER_TYPE, ZERO_POINT_MEASURED = 0.002, 0.003, 0.006
SCALE_FACTORS = {2: 0.004, 0.5: 0.005, 10: 0.006, 0.1: 0.007}
ONE_HEAD_ONLY = 0.001
PROBABILITIES_ZERO_POINT, PROBABILITIES_SCALE = 0.002, 0.005  # the usual ones, in place of those stated
