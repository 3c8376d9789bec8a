"""Word alignments, the word error rate, and Praat's TextGrid format."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple


class Word(NamedTuple):
    """A word of an alignment.

    Attributes:
        word: Its text.
        start: Its start time, in seconds from the start of the recording.
        end: Its end time, in seconds.
    """

    word: str
    start: float
    end: float


class RecognizedWord(NamedTuple):
    """A word that the recognizer found.

    Attributes:
        word: Its text.
        start: Its start time, in seconds from the start of the recording.
        end: Its end time, in seconds.
        confidence: From 0 to 1: the mean probability that one of its frames belongs to this word,
            and not to another word or an unknown sound.
    """

    word: str
    start: float
    end: float
    confidence: float


class WordErrors(NamedTuple):
    """Error counts, summed over recordings.

    Attributes:
        words: The number of words in the reference transcripts.
        errors: The edit distance: the minimum number of substitutions, deletions and insertions.
        recordings: The number of recordings.
        wrong_recordings: The number of recordings with at least one error.
    """

    words: int
    errors: int
    recordings: int
    wrong_recordings: int

    @property
    def rate(self) -> float:
        """The word error rate, `errors / words`. Insertions can raise it above 1."""
        return self.errors / max(self.words, 1)


def _compute_edit_distance(reference: Sequence[str], hypothesis: Sequence[str]) -> int:
    row = list(range(len(hypothesis) + 1))
    for i, expected in enumerate(reference, 1):
        previous, row = row, [i]
        for j, actual in enumerate(hypothesis):
            row.append(min(previous[j] + (expected != actual), previous[j + 1] + 1, row[j] + 1))
    return row[-1]


def word_errors(right: Iterable[str], found: Iterable[str]) -> WordErrors:
    """Count the word errors of recognized transcripts.

    Args:
        right: The reference transcript of each recording, as words separated by spaces.
        found: The recognized transcript of each recording.

    Returns:
        The counts over all recordings.

    Raises:
        ValueError: `right` and `found` differ in length.
    """
    references = [text.split() for text in right]
    hypotheses = [text.split() for text in found]
    errors = list(map(_compute_edit_distance, references, hypotheses, strict=True))
    return WordErrors(sum(map(len, references)), sum(errors), len(errors), sum(map(bool, errors)))


def as_textgrid(words: Sequence[Word | RecognizedWord], duration: float) -> str:
    """Format an alignment as a Praat TextGrid.

    Args:
        words: The alignment of one recording, in time order.
        duration: The duration of the recording, in seconds.

    Returns:
        The file's text. It has one tier, "words", in which pauses are empty intervals.
    """
    intervals, time = [], 0.0
    for word, start, end, *_ in [*words, Word("", duration, duration)]:
        intervals += [Word("", time, start), Word(word, start, min(end, duration))]
        time = intervals[-1].end
    intervals = [interval for interval in intervals if interval.end > interval.start]
    bounds = "xmin = 0", f"xmax = {duration}"
    header = ['File type = "ooTextFile"', 'Object class = "TextGrid"', "", *bounds]
    header += ["tiers? <exists>", "size = 1", "item []:", "    item [1]:"]
    tier = ['class = "IntervalTier"', 'name = "words"', *bounds]
    tier.append(f"intervals: size = {len(intervals)}")
    for number, (word, start, end) in enumerate(intervals, 1):
        text = word.replace('"', '""')
        tier += [f"intervals [{number}]:", f"    xmin = {start}", f"    xmax = {end}"]
        tier.append(f'    text = "{text}"')
    return "\n".join(header + [" " * 8 + line for line in tier]) + "\n"
