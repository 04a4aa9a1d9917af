// What lies in the workspace. core/plan reads these to size it. None holds a pointer, so a size is the same on any target.
#pragma once

#include "plan.h"

namespace detcli {

struct Candidate {
    float score;
    uint32_t row, column;
};

// Eight boxes side by side, and the link to the eight before them.
struct Block {
    float x1[8], y1[8], x2[8], y2[8];
    uint32_t ids[8], older;
};

struct List {
    uint32_t newest, count;
};

// One group's boxes in the index.
struct Members {
    List all;
    uint32_t grid;
};

struct ClassState {
    uint32_t key;  // the column + 1
    float floor;   // infinite once the class is no longer gathered
    uint32_t seen, kept;
    uint32_t group;  // the place of the class that stands for its group. The next two are used only there
    float limit;
    Members members;
};

struct Entry {
    Candidate candidate;
    Box box;           // in the space of NMS
    uint32_t applied;  // soft: how many kept boxes its score allows for
    uint32_t stamp;    // soft: the last search that found it
    float own;         // matrix: its largest overlap with a better box
};

// An entry that waits for its turn. Its score is here too, so that ordering them seldom has to look at it.
struct Waiting {
    float score;
    uint32_t id;
};

struct Turned {
    Rotated box;
    float cos, sin;
};

// A resized sample blends two of its source's.
struct Tap {
    int32_t low, high;
    float share;  // of the second
};

}  // namespace detcli
