"""Secrets that can be recognized by their shape.

The prefixes, alphabets and lengths follow the default rules of gitleaks
(https://github.com/gitleaks/gitleaks, config/gitleaks.toml at 0049b04; MIT License, copyright 2019
Zachary Rice), plus a few model providers that it lacks. Many lengths here are shorter than the real
ones, because logs cut keys off.
"""

import re
from collections.abc import Callable
from itertools import groupby

MASK = "[masked]"
# A variable or template that stands where a secret will go.
PLACEHOLDER = r"\$[{(A-Za-z_]|[{<]|#\{|%\(|%[a-z]\b|\*\*\*|\.\.\.|\[masked\]"

# A word can also follow an escaped line break, as in JSON within JSON.
_LONG_WORD_START = r"([^\w-](?:(?<=\\)[nrt])??)(?=[\w.~+/=-]{15})"
_UUID = r"[\da-f]{8}-[\da-f-]{27}"
# The start of what follows a prefix, and the prefixes that it follows.
_PREFIXES = {
    r"[^\W_]{16}": "ghp_ gho_ ghu_ ghs_ ghr_ gsk_ whsec_ sm_aat_ sm_pat_ sm_sat_",
    r"[^\W_]{20}": "LTAI NRAK- PMAK- glsa_ sgp_ sgp_local_ sqa_ sqp_ squ_",
    r"[^\W_]{30}": """AGE-SECRET-KEY-1 AKCp AQVN CLOJARS_ EZAK EZTK api_org_ dp.pt. hf_ ico-
        lin_api_ npm_ ntn_ p8e- pnu_ pplx- r8_ rdme_ sk_ xai-""",
    r"[\da-fA-F]{32}": """SK dapi doo_v1_ dop_v1_ dor_v1_ key- pul- rubygems_ s-s4t2af- s-s4t2ud-
        shippo_live_ shippo_test_ shpat_ shpca_ shppa_ shpss_ sntryu_ xkeysib-""",
    r"[\w-]{8}": "sk-admin- sk-ant- sk-or- sk-proj- sk-svcacct-",
    r"[\w-]{10}": """FLWSECK_TEST- rk_live_ rk_prod_ rk_test_ sk_live_ sk_prod_ sk_test_
        xoxa- xoxb- xoxc- xoxd- xoxe- xoxo- xoxp- xoxr- xoxs-""",
    r"[\w-]{20}": """AIza GOCSPX- GR1348941 HRKU- NRII- dnkey- duffel_live_ duffel_test_ fio-u-
        github_pat_ lsv2_ pypi-AgE sha256~ sq0atp- sq0csp-""",
    r"[\w-]{20}[\w-]*+(?:\.[\w.-]{9,})?": """glagent- glcbt- gldt- glffct- glft- glimt- gloas-
        glpat- glptt- glrt- glsoat- hvb. hvs.""",
    r"[\w-]{43}": "fo1_ tfp_ tk-us-",
    r"[\w.=-]{20,}": "ATATT3 dt0c01. pscale_oauth_ pscale_pw_ pscale_tkn_ ya29.",
    r"[\w+/]{32,}=*": "bedrock-api-key- eyJrIjoi glc_ ops_eyJ sntrys_ ZXlKaGJHY2lPaU ZXlKMGVYQWlP",
    r"[\w+/]{100,}=*": "ABSK fm1a_ fm1r_ fm2_",
    r"[^\W_]{100}": "EAAC EAAM",
    r"[A-Z\d]{16}\b": "ABIA ACCA AKIA ASIA",
    r"[A-Z\d]{26}\b": "API-",
    r"[A-Z\d]{6}-[A-Z\d-]{29}": "A3-",
    r"[^\W_]{59}\b": "cmVmd",
    r"[\w-]{60}(?![\w+/=-])": "EAAA",
    r"[^\W_]{20}|(?=[\w-]{0,40}\d)[\w-]{16}": "sk-",
    r"[\w-]{8,}+\.[\w-]{2,}+\.[\w.-]*": "eyJ",
    r"[\w-]{22}\.[\w-]{20}": "SG.",
    r"[\w-]{22}\.[^\W_]{24}\.[^\W_]{20}": "pat. sat.",
    r"[^\W_]{14}\.[\da-f]{64}": "pat",
    r"[\da-f]{24}-[\da-f]{40}": "v1.0-",
    r"[\w=-]{130}": "sl. sl.u.",
    r"\d-[A-Z\d]{8}": "xapp- xoxe.xoxb- xoxe.xoxp-",
    _UUID: "access-development- access-production- access-sandbox-",
    r"[\w-]{22,27}+\.[\w-]{6,7}+\.[\w-]{27}": "M N O",  # Discord's bots
}


def _prefixed() -> str:
    """One pattern for all prefixes. Grouped by first letter, it fails quickly on ordinary words."""
    rules = sorted((prefix, rest) for rest, names in _PREFIXES.items() for prefix in names.split())
    branches = []
    for first, group in groupby(rules, key=lambda rule: rule[0][0]):
        endings = "|".join(f"{re.escape(prefix[1:])}(?:{rest})" for prefix, rest in group)
        branches.append(f"{first}(?:{endings})")
    return rf"{_LONG_WORD_START}(?:{'|'.join(branches)})[\w-]*"


def _prefix_hint() -> str:
    """The same for RE2, which has no lookaheads or possessive repeats. Without, it finds more."""
    branches = []
    for rest, names in _PREFIXES.items():
        looser = re.sub(r"\(\?[=!][^()]*\)|(?<=[}*])\+", "", rest)
        branches.append(f"(?:{'|'.join(map(re.escape, names.split()))})(?:{looser})")
    return rf"(?:^|[^\w-]|\\[nrt])(?:{'|'.join(branches)})"


_PEM = r"[A-Z\d ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
_CREDENTIAL = r"(?:(?=[\w.~+/-]{0,40}\d)[\w.~+/-]{8,}|[\w.~+/-]{24,})=*"
_SIGNED_URL = r"(?i:sig|signature|x-amz-signature|x-goog-signature|code|jwt)"

# A hint, and a pattern. A pattern's group is text to keep.
_RULES = [
    (
        "PRIVATE KEY",
        rf"-----BEGIN {_PEM}(?=(?:[^-]|-(?!----)){{0,200}}?[A-Za-z0-9+/]{{16}})"
        rf"(?:(?:[^-]++|-(?!----))*+-----END {_PEM}|(?:[\w+/=\s\\:,]|-(?!----))++)",
    ),
    (_prefix_hint(), _prefixed()),
    ("earer ", rf"([Bb]earer ){_CREDENTIAL}"),
    # Keys that are marked in the middle: Telegram, Terraform, Azure and Mailchimp.
    (r"\d:A", r"(\d{5}:)A[\w-]{34,}"),
    ("%3AA", r"(\d{5}%3A)A[\w-]{34,}"),
    (r"\.atlasv1\.", r"[^\W_]{14}\.atlasv1\.[\w=-]{30,}"),
    ("Q~", r"[\w~.]{3}\dQ~[\w~.-]{31,}"),
    (r"[\da-f]-us\d", rf"{_LONG_WORD_START}[\da-f]{{32}}-us\d\d?\b"),
    # URLs: a password, a token in place of the user, a signature, and webhooks.
    ("://[^/]*@", rf"""(://[^\s/:@"']*+:)(?!\d++[?#]|{PLACEHOLDER})[^\s/"']+(?=@)"""),
    ("://[^/]*@", r"(://)(?=[\w-]{0,40}\d)[\w-]{20,}+(?=@|:\[masked\]@|:@)"),
    ("://", rf"([?&;]{_SIGNED_URL}=)(?=[\w%.~+/-]{{0,40}}\d)[\w%.~+/-]{{20,}}=*"),
    (r"hooks\.slack\.com/", r"(hooks\.slack\.com/(?:services|workflows|triggers)/)[\w/]{20,}"),
    ("/api/webhooks/", r"(/api/webhooks/\d++/)[\w-]{30,}"),
    ("/IncomingWebhook/", r"(/IncomingWebhook/)[\w/-]{32,}"),
]
SHAPE_HINTS = frozenset(hint for hint, _ in _RULES)


def mask_shapes(text: str, hints_in: Callable[[str], list[str]]) -> str:
    """Mask providers' keys, private keys, bearer tokens and the secrets in URLs."""
    text = f" {text}"  # so that every word has a character before it
    hints = hints_in(text)
    for hint, rule in _RULES:
        # Compiled on first use: few texts need any rule, and compiling all is slow.
        if hint in hints and (pattern := re.compile(rule, re.ASCII)).search(text):
            text = pattern.sub(rf"\1{MASK}" if pattern.groups else MASK, text)
            hints = hints_in(text)
    return text[1:]
