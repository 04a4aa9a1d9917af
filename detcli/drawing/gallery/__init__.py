"""The gallery: a page that draws detections over the clean photos, and opens from disk with no server or network."""

PAGE = "index.html"
PHOTOS = "gallery-photos"
DATA = "gallery-data"
NAMES = (PHOTOS, DATA, PAGE)  # all that a gallery has in its folder
