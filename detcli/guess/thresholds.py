"""The cut-offs on which verdicts rest, each with its origin. "Measured" means on the cases of docs/doctor.md."""

# Values
SLACK = 0.02  # how far float16 or a rounded scale can carry a probability outside 0 to 1
LOW_PROBABILITY = 0.15  # the median of a class's scores is below this, since most rows see nothing
LOW_LOGIT = -1.5  # the same before a sigmoid
PIXELS = 4.0  # a typical coordinate above this is in pixels, and not a fraction of the input

# Rows
ENOUGH_ROWS = 48  # fewer may be a model's final detections, of which nothing can be expected
FEW_ROWS = 1000  # up to this many may be a transformer's queries or a model's own selection
TOP_ROWS = 48  # of each frame are weighed: several objects of about ten rows each

# Scores
SURE = 0.5  # there is an object
CONFIDENT = 0.3  # below this, a real detector's rows agree on little
FAINT = 0.15  # a frame whose best score is below this shows no object
FLOOD = 0.25  # the share of rows with a sure score that no scene explains; measured: at most 0.03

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
