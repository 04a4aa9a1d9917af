// The methods that need all of a group's candidates at once: soft, matrix and weighted NMS (see core/nms.py).
#pragma once

#include "plan.h"
#include "sort.h"

namespace detcli {

struct Entry {
    Candidate candidate;
    Box box;
    bool survives = false;
    size_t follower = 0;  // weighted: how many entries further on the next member of its mean is; 0 if none
};

// Takes one group in visiting order; lowers scores, or links followers, and marks the survivors. May reorder it.
void rescore(const Selection& selection, Entry* first, Entry* last);

}  // namespace detcli
