"""What only statistics can say: `init`, `doctor` and `inspect`. Each folder imports only from those before it.

    tensors/    arrays ─▶ readings: which array and column has which role, in which layout
    boxes/      a reading ─▶ box codings: the input size, anchors and decode that it could have
    checks/     a config ─▶ findings
    search/     readings and their codings ─▶ trials, in a ranking. Start at search/search.py
    reference/  trusted detections ─▶ the settings that give them
    doctor/     the search from the user's config ─▶ findings with fixes
    init/       the search from nothing ─▶ a draft

What is stated is in facts.py, and is never guessed. The numbers are in known.py, penalties.py and thresholds.py.
"""
