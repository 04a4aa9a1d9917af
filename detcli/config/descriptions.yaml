# What an editor shows for each key of a config, by the class that has the key. A subclass may replace a text.
AnchorConfig:
  version: The version of the config format.
  compat: The framework whose rules apply to ties, thresholds and other edge cases.
  model: The network's input, and its class names.
  tensors: Which array holds what, and how it is stored.
  anchors: The anchors (priors), from a generator or a file.
Config:
  extends: A preset's name or another config file. This file then states only what differs.
  preprocess: How `detcli run` turns pixels into the model's input, as (pixel - mean) / std.
  decode: How the four codes of a box become its corners.
  scores: How the score columns become classes and probabilities.
  keypoints: The points that each box has.
  angle: How the angle of a rotated box is coded.
  masks: Instance masks, made from coefficients and prototypes.
  nms: Thresholds, non-maximum suppression and caps.
  tiles: How the photo was cut into tiles, and how their detections are merged.
  unconfirmed: Keys that detcli only guessed. While one is listed, the verdict is doubtful.
  input: Where the tensors and photos are.
  output: Where the results go, and in which formats.
Size: {width: The width., height: The height.}
Step: {width: Along x., height: Along y.}
Quantization:
  dtype: The integer type. A tensor of another integer type is then an error.
  scale: An integer q means (q - zero_point) * scale. A list has one scale for each channel.
  zero_point: The integer that means 0. A list has one for each channel.
  offset: Qualcomm's form of the zero point, which is added to q.
Model:
  input_size: The network's input, such as 640 or 640x480 (width first).
  resize: How the photo was fitted to the input.
  rounding: How the sides and the padding of a letterbox were rounded.
  labels: The class names, as coco80, coco90, voc, a file or a list.
  label_offset: A class's name is labels[class_id + label_offset].
Preprocess:
  channels: The order of the colours.
  mean: Subtracted from pixels of 0 to 255. One number, or one for each colour.
  std: Divides the result. One number, or one for each colour.
  pad: The pixel value in a letterbox's margins.
  interpolation: How the photo is resized. linear is OpenCV's, and antialias is Pillow's.
Tensors:
  boxes: The box codes. One tensor, or a list with one for each head.
  sizes: The width and height codes of a heat-map head. `boxes` then holds only the centre.
  scores: The class scores. One tensor, or a list with one for each head.
  objectness: One score a box for "there is an object".
  keypoints: The keypoint codes, if they do not follow the box codes.
  class_ids: The class of each row, from a model that has already chosen it.
  angle: The angle of each rotated box.
  mask_coefficients: Each box's weights for the prototypes.
  anchors: Each row's anchor, from a model that gives them as an output. It needs anchors.type tensor.
  batch_index: The frame of each row within its batch. A negative one ends the rows.
  fused: A tensor whose rows hold several roles. `fields` lists them.
  fields: The roles in a row of `fused`, in order.
  prototypes: The one tensor from which all of a frame's masks are made.
  count: A tensor of one number, which says how many rows are real.
  ignore: The names of arrays that are not used.
Skip: {skip: The number of columns to skip.}
Tensor:
  name: The array's name in the dump.
  index: The array's position in the dump, from 0. It is used in place of the name.
  shape: The shape of a file without a header, with -1 for rows that vary. Without a name or an index, it picks the array.
  dtype: The type of a file without a header.
  byte_order: The byte order of a file without a header.
  layout: The order of the axes. N is rows, C columns, H and W the grid, and A the anchors of a cell.
  group_by: In a fused cell, either each anchor's fields lie together, or each field's anchors.
  channels: The number of real channels, if the last ones are padding.
  grid: The real cells, such as 20x20, if further ones are padding.
  byte_strides: The bytes from one value to the next along each axis of `shape`, as a driver reports them.
  byte_offset: The bytes before the first value, in a buffer with byte_strides.
  batch_size: The number of frames whose rows this table holds. The field batch_index tells them apart.
  stride: Input pixels for each cell of this head.
  quantization: What the tensor's integers mean. A float tensor ignores it.
AnchorSource:
  quantization: Reads an integer file, or rounds generated anchors as a quantised model does.
  variances: Factors for the x, y, w and h codes. Four numbers, or a file with four for each anchor.
FileAnchors:
  type: Anchors from a .npy or .csv file.
  path: The file, relative to this config.
  format: The order of an anchor's four numbers.
  unit: Pixels of the input, or fractions of it.
TensorAnchors:
  type: Anchors that the model gives as an output, which tensors.anchors names.
  format: The order of an anchor's four numbers.
  unit: Pixels of the input, or fractions of it.
Levels:
  strides: Input pixels for each cell, for each level.
  grids: The cells of each level, such as [19x19, 10x10].
  min_scale: The anchor size of the first level, as a fraction of the input.
  max_scale: The anchor size of the last level, as a fraction of the input.
  scales: The anchor size of each level, in place of min_scale and max_scale.
  aspect_ratios: The anchors' shapes, as width over height.
  interpolated_scale_aspect_ratio: The shape of one more anchor, between this scale and the next. 0 leaves it out.
  reduce_boxes_in_lowest_layer: Give the first level only three anchors a cell.
  steps: Input pixels between the centres, for each level.
  anchor_scale: The side of the smallest anchor, in strides.
  scales_per_octave: The number of anchor sizes in each level.
SsdAnchors:
  type: TensorFlow's ssd_anchor_generator.
  base_size: Factors for every width and height.
  offsets: The first centre of each level, in input pixels.
MultiscaleAnchors: {type: TensorFlow's multiscale_anchor_generator.}
EfficientDetAnchors:
  type: The anchors of AutoML's EfficientDet.
  aspect_ratios: The anchors' shapes, each as width over height or as factors [x, y].
MediaPipeAnchors:
  type: MediaPipe's SsdAnchorsCalculator.
  fixed_anchor_size: Make every anchor as large as the input.
  offset: The centre's place in its cell.
AnchorGeneratorAnchors:
  type: torchvision's AnchorGenerator.
  sizes: A list of sizes in input pixels, for each level.
  aspect_ratios: A list of shapes for each level. Here a ratio is height over width.
DefaultBoxAnchors:
  type: torchvision's DefaultBoxGenerator.
  aspect_ratios: A list of ratios for each level. Each also gives its inverse.
  clip: Keep widths and heights within the input's size.
PointAnchors:
  type: A point for each cell, as in anchor-free heads.
  offset: The point's place in its cell.
  shift: Input pixels that are then added to x and y.
  per_cell: The number of rows for each cell.
YoloAnchors:
  type: The anchors of Darknet and YOLOv5.
  sizes: A list of [width, height] in input pixels, for each level.
  order: Whether a level's rows go by anchor first or by cell first.
Layered: {layers: The settings of each feature map.}
PriorBoxAnchors: {type: "PriorBox, as in Caffe, OpenVINO and Paddle."}
DensityAnchors: {type: "Priors that repeat within a cell, as in Paddle's density_prior_box."}
ClusteredAnchors: {type: OpenVINO's PriorBoxClustered.}
Layer:
  grid: The cells, such as 19x19.
  stride: Gives the number of cells, in place of `grid`.
  step: Input pixels between the centres. Without it, the cells divide the input evenly.
  offset: The centre's place in its cell.
  clip: Keep the corners inside the input.
  variances: Factors for the x, y, w and h codes.
  aspect_ratios: More shapes, as width over height. 1 is always there.
  flip: Add the inverse of each ratio. The default depends on `compat`.
PriorBoxLayer:
  min_sizes: The sides of the squares, in input pixels.
  max_sizes: Each adds a square with the side sqrt(min * max).
  min_max_aspect_ratios_order: Put the larger square before the other shapes. The default depends on `compat`.
  scale_all_sizes: False is MXNet's style, with sizes and step as fractions of the input's height.
  clip_sizes: Keep centre and size between 0 and 1, as UltraFace does.
DensityLayer:
  fixed_sizes: The sizes, in input pixels.
  densities: A size with the density d is repeated d x d times in a cell.
  fixed_ratios: The shapes, used as given.
  origin: With corner, a cell's repeats start at its corner, as in FaceBoxes.
ClusteredLayer: {widths: Each prior's width in input pixels., heights: Each prior's height in input pixels.}
Decoder:
  format: The order of a box's four codes.
  per_class: Each score column has a box of its own.
Scaled:
  scales: Divisors for the four codes.
  variances: Factors for the x, y, w and h codes.
Scales: {x: Divides the x code., y: Divides the y code., w: Divides the width code., h: Divides the height code.}
CenterSize:
  type: The centre is an offset from the anchor, and the size goes through exp, as in SSD.
  max_log_size: The largest value that goes into exp.
  plus_one: A box's width is x2 - x1 + 1.
Linear:
  type: The centre is an offset from the anchor, and the size is a plain factor, as in BlazeFace.
  unit: With pixels, the input's size divides the codes.
Corner: {type: The codes are added to the anchor's corners.}
CornerSize: {type: "The codes, times the anchor's size, are added to its corners."}
Grid: {type: "Centre and size are in strides, and the size goes through exp, as in YOLOX."}
Yolo:
  type: The decode of YOLOv3 to YOLOv7.
  scale_x_y: How far a centre may leave its cell. One value, or one for each level.
  size: The activation of the size codes. square is (2 * sigmoid(t))^2, as in YOLOv5.
  activation: The activation of the centre codes. Use none if the model has applied its sigmoids.
Distance:
  type: Distances from a point to the four sides, as in FCOS and YOLOv8.
  bins: Above 1, each distance is a softmax over this many bins (DFL).
  unit: The unit of the distances.
Decoded:
  type: The model has decoded its boxes, so no anchors are needed.
  unit: Pixels of the input, fractions of it, or with image_pixels, pixels of the photo.
Scores:
  activation: Turns logits into probabilities. Use none if the model has done that.
  background: The columns that are not objects, by number or `last`.
  class_offset: class_id is the column plus this.
  shared: A cell has one set of class scores for all its anchors.
  padding: A row whose scores all have this value is unused, whatever the threshold.
  objectness_activation: The default is sigmoid, unless `activation` is none.
  objectness_threshold: A row with less objectness is dropped.
  combine: How objectness and class score make one score. FCOS uses geometric_mean.
Weights: {objectness: The exponent of the objectness., classes: The exponent of the class score.}
Keypoints:
  count: The number of points for each box.
  values: 3 if a visibility follows x and y.
  scale: A point's code is value * scale + offset.
  offset: A point's code is value * scale + offset.
  activation: For the visibility.
  unit: With anchors, a point is decoded like a box's centre. With box, it is a fraction of its box.
  origin: A point starts from its anchor's centre, or from the top left corner of its cell.
Angle:
  activation: The angle is activation(value) + offset.
  offset: The angle is activation(value) + offset.
  unit: The unit of the angle. pi means multiples of pi.
  clockwise: A positive angle turns the box clockwise on a screen.
  regularize: Bring the results' angles between 0 and pi / 2, as Ultralytics 8.3 does.
MaskSettings:
  count: The number of coefficients for each box.
  size: Make masks at the size of the photo, or of the network's input.
  crop: When a mask is cut to its box. Ultralytics 8.3 uses before_resize.
Nms:
  method: How overlapping boxes are removed. regular works within each class, and fast across classes.
  score_threshold: The lowest score that is kept.
  iou_threshold: A box is removed if it overlaps a better one by more than this.
  max_detections: The most detections in a frame.
  detections_per_class: The most detections of each class. fast and weighted ignore it.
  top_k: The most candidates of each class, before NMS.
  max_candidates: The most candidates in a frame, before NMS.
  level_top_k: The most candidates of each level, before NMS.
  level_top_k_of: What level_top_k counts.
  local_peaks: Keep only a cell with the best score of the 3 x 3 around it, as CenterNet does.
  max_classes_per_detection: In fast NMS, how many classes each kept box gives.
  multi_label: If false, a box is a candidate only for its best class.
  class_agnostic: Boxes of different classes remove each other too.
  groups: Lists of classes whose boxes remove each other, such as [[car, truck]].
  classes: Keep only these classes, by class_id or label.
  class_thresholds: Score thresholds for single classes, by class_id or label.
  eta: Below 1, the IoU threshold is multiplied by this after each kept box, while it is above 0.5.
  overlap: How the overlap of two boxes is measured.
  beta: The exponent in diou.
  union_epsilon: Added to the union.
  space: Measure overlaps in the network's input, or in the photo's pixels.
  clip: Clip boxes to that space before measuring.
  decay: How soft and matrix NMS lower a score.
  sigma: For the gaussian decay. The default is 0.5 in soft NMS and 2 in matrix NMS.
  post_threshold: In matrix NMS, the score that a box must still exceed afterwards.
Tiles:
  size: A tile's size, in pixels of the photo.
  overlap: The share of a tile's side that its neighbour covers too. One number, or [x, y].
  whole: The output for the whole photo follows the tiles.
  merge: How matching boxes are merged, as in SAHI.
  match: Boxes match by their intersection over the smaller box (ios), or over the union (iou).
  threshold: The overlap from which boxes match.
  class_agnostic: Merge boxes of different classes too.
Input:
  path: Tensor files, folders or globs, relative to this config.
  pattern: How the tensor files are named, such as "{name}-{id}.npy".
  list: Qualcomm's input list, which names the frames of the Result_N folders.
  images: The folder of photos, each named after its frame.
  sizes: The photos' sizes, as annotations in any format or a JSON map.
  image_size: One size for all photos.
Output:
  path: The result folder, or - for standard output.
  formats: The result formats. jsonl is always written.
  coordinates: Pixels of the photo, or fractions of it.
  clip: Clip boxes and keypoints to the photo, after NMS.
  annotate: Write pictures and the gallery. The default is true if there are photos.
  display_threshold: The lowest score that is drawn.
  image_format: The format of the pictures.
  font: A .ttf, .otf or .ttc file for the labels.
