import pytest

from markovia.tagging import Tagger

CORPUS = """the/DET dog/NOUN barked/VERB
a/DET café/NOUN opened/VERB
they/PRON duck/VERB
the/DET duck/NOUN walked/VERB
they/PRON jumped/VERB the/DET gate/NOUN"""


@pytest.fixture(scope="package")
def tagger():
    lines = CORPUS.splitlines()
    return Tagger.train([[tuple(pair.split("/")) for pair in line.split()] for line in lines])


@pytest.fixture
def conllu_text():
    """One sentence, with a comment, a multiword token and an empty node."""
    return (
        "# text = They've ducks\n"
        "1-2\tThey've\t_\t_\t_\t_\t_\t_\t_\t_\n"
        "1\tthey\tthey\tX\tPRP\t_\t2\tnsubj\t_\t_\n"
        "2\tduck\tduck\tX\tVB\t_\t0\troot\t_\tSpaceAfter=No\n"
        "2.1\tgone\t_\t_\t_\t_\t_\t_\t_\t_\n\n"
    )
