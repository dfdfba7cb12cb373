import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from episodic_analysis.text.masking import is_secret_key, mask, mask_value
from episodic_analysis.text.secret_shapes import _PREFIXES, _prefixed

# Made up, and joined here so that no scanner takes them for real keys.
BODY = "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"
PREFIXES = "sk- sk-ant-api03- sk-proj- sk_live_ ghp_ github_pat_ glpat- xoxb- AIza hf_ npm_ gsk_"
KEYS = [prefix + BODY for prefix in PREFIXES.split()]
KEYS += ["AKIA" + "A1B2C3D4E5F6G7H8", f"eyJ{BODY}.eyJ{BODY}.{BODY}"]
HEX = "0123456789abcdef" * 2
KEYS += [f"dapi{HEX}", f"shpat_{HEX}", f"dop_v1_{HEX * 2}", f"SK{HEX}", f"{HEX}-us14"]
KEYS += [f"lin_api_{BODY}", f"glrt-{BODY}.01.abcdefg1h", f"hvs.{BODY}", f"ATATT3{BODY}=A1"]
KEYS += [f"M{BODY[:23]}.G1a2B3.{BODY}", f"ab18Q~{BODY[:32]}", f"xapp-1-A0123456789-1-{HEX}"]
BEGIN, END = (f"-----{edge} RSA PRIVATE KEY-----" for edge in ("BEGIN", "END"))


@pytest.mark.parametrize("key", KEYS)
def test_a_key_is_known_by_its_shape(key):
    assert mask(f"401 for {key}, retrying") == "401 for [masked], retrying"
    assert mask(rf"one\n{key}") == r"one\n[masked]"


@pytest.mark.parametrize(
    ("template", "secret"),
    [
        ("PASSWORD=@@ make", "swordfish"),
        ("export AWS_SECRET_ACCESS_KEY=@@", "wJal/rXU+tn9"),
        ("PGPASSWORD='@@' psql", "two words"),
        ('{"api_key": "@@", "n": 1}', r"ab\"cd"),
        (r"{\"apiKey\": \"@@\", \"n\": 1}", "abcd"),
        ('{"password": "@@', "cut off"),
        ("db:\n  password: @@\n  port: 1", "swordfish"),
        ("connect(password=@@)", "hunter2"),
        ('api_key: str = "@@"', "abc"),
        ('env["GH_TOKEN"] = "@@"', "abc"),
        ("GET /x?access_token=@@&page=2", "abc123"),
        ('url="https://x/?token=@@"', "abc123def"),
        ("login --password @@ --verbose", "hunter2"),
        ("Authorization: Basic @@", "dXNlcjpwYXNz=="),
        ("sent Bearer @@ upstream", "abc123.def456"),
        ("Cookie: @@\nHost: x", "sid=abc; theme=dark"),
        ("postgres://app:@@@db:5432/shop", "p@ss"),
        ("redis://:@@@cache", "pw"),
        ("curl -u admin:@@ https://x", "hunter2"),
        ("curl --user=admin:@@ https://x", "hunter2"),
        ("curl -uadmin:@@ https://x", "hunter2"),
        ("mysql -uroot -p@@; ls -pla", "hunter2"),
        ("/usr/bin/mysqldump -h db -P 3306 -p'@@' shop", "two words"),
        (r'{"command": "mariadb -p\"@@\" shop"}', "hunter2"),
        ("sshpass -p @@ ssh -p 22 host", "hunter2"),
        ("docker login -u ci -p @@ registry", "hunter2"),
        ("redis-cli -h db -a @@ ping", "hunter2"),
        ("POST https://api.telegram.org/bot1234567890:@@/send", f"A{BODY}"),
        ("https://discord.com/api/webhooks/123/@@", BODY),
        ("git clone https://@@@example.com/a.git", BODY),
        ("https://example.com/a.csv?sv=2024&sig=@@&se=1", f"{BODY}%3D"),
        ("https://example.com/maps?key=@@&q=Oslo", BODY),
        ("STRIPE_KEY=@@ make", BODY),
        ("Command '['deploy', '--password', '@@']' returned 1", "swordfish"),
        ("Command '['deploy', PosixPath('a'), '--token', '@@", "cut0ff"),
        (r'"[\"sshpass\", \"-p\", \"@@\", \"ssh\", \"-p\", \"22\"]"', "swordfish"),
        ("('mysql', '-uroot', '-p@@')", "swordfish"),
        ("bad header [(b'accept', b'*/*'), (b'x-api-key', b'@@')]", "swordfish"),
        ("data=[('password', '@@')]", "swordfish"),
        ("get(url, auth=('ann', '@@'))", "swordfish"),
        ("before @@ after", f"{BEGIN}\n 2→{BODY}\n 3→{END}"),
        ("cut off: @@", f"{BEGIN}\n{BODY}\nabc"),
    ],
)
def test_a_secret_is_known_by_its_context(template, secret):
    assert mask(template.replace("@@", secret, 1)) == template.replace("@@", "[masked]", 1)


@pytest.mark.parametrize(
    "text",
    [
        "def login(user: str, password: str) -> Token:",
        "connect(user=user, password=password)",
        "Client(api_key=key, token=self.token)",
        'api_key = os.environ["API_KEY"]',
        "const token = await getToken();",
        "if password == other:",
        'answer = input("Password: ")',
        'url = "/x?access_token=" + token',
        "TOKEN=$GITHUB_TOKEN PASSWORD=${PASSWORD}",
        'headers = {"Authorization": f"Bearer {token}"}',
        "SyntaxError: Unexpected token: identifier",
        "Invalid password: try again later",
        "Bearer authentication is required",
        "max_tokens=4096 next_page_token=abc123def session_key=a1 PWD=/home/a",
        "task-0123456789abcdefghijklmnop sk-learn-compatible-estimators",
        "http://localhost:8080/a@b git@example.com:a/b.git",
        f'if line == "{BEGIN}":',
        "mysql -u root -p shop && mkdir -pv out",
        'mysql -p"$DB" && sshpass -p "$PW" ssh -p22 host',
        "docker run --name mysql -p3306:3306 mysql; find /var/lib/mysql -print",
        "tests passed: 12, key: value",
        "--- PASS: TestTruncateAtUUID2 (0.00s)",
        't.Fatalf("unexpected password: %q", got)',
        "sync --source-token ... --dry-run",
        "cache key: setup-python-linux-f6c65b2a91d04c1e8b7a",
        '{"required": ["password", "email"], "token": "USDC", "authorization": "approved"}',
        'if name in ("password", "api_key"):',
        "['ssh', '-p', '2222', '--no-password', 'host']",
    ],
)
def test_code_and_prose_are_left_alone(text):
    assert mask(text) == text


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("\x1b[01;31m\x1b[KPASSWORD\x1b[m\x1b[K=hunter2", "PASSWORD=[masked]"),  # grep
        ("{ password: \x1b[32m'hunter2'\x1b[39m }", "{ password: '[masked]' }"),  # Node
        (f"key \x1b[32m{KEYS[1]}\x1b[0m", "key [masked]"),
        ("\x1b[32mok\x1b[0m key: value", "\x1b[32mok\x1b[0m key: value"),
    ],
)
def test_colors_hide_no_secret(text, masked):
    assert mask(text) == masked


def test_names():
    secret = "password DB_PASS apiKey x-api-key client_secret token refreshToken Set-Cookie"
    plain = "input_tokens max_tokens session_key key token_count page_token author password_file"
    assert [key for key in secret.split() if not is_secret_key(key)] == []
    assert [key for key in plain.split() if is_secret_key(key)] == []


def test_values_are_masked_at_any_depth_and_the_original_is_untouched():
    value = {
        "env": [{"name": "API_KEY", "value": "abc"}, {"name": "HOME", "value": "/a"}],
        "credentials": {"pair": ["a", "b"], "expired": False},
        "password": 1234,
        "usage": {"input_tokens": 7, "api_key": None},
        KEYS[0]: f"use {KEYS[1]}",
    }
    assert mask_value(value) == {
        "env": [{"name": "API_KEY", "value": "[masked]"}, {"name": "HOME", "value": "/a"}],
        "credentials": {"pair": ["[masked]", "[masked]"], "expired": False},
        "password": "[masked]",
        "usage": {"input_tokens": 7, "api_key": None},
        "[masked]": "use [masked]",
    }
    assert value["password"] == 1234


@pytest.mark.parametrize(
    "value",
    [
        {"token": "USDC", "authorization": {"status": "approved", "amount": "1250.00"}},
        {"from_token": "ethereum", "token": "0x" + "a1" * 20, "authorization": "not required"},
        {"key": "PROJ-1234", "idempotency_key": BODY, "public_key": BODY},
        [{"key": "reports/2026/q1"}, {"key": f"uploads/{HEX}.png"}, {"key": "ArrowDown"}],
        {"required": ["password", "email"], "signature": BODY, "commit": HEX + "01234567"},
        ["docker", "run", "-p", "80:80", "--password", "$PASSWORD", "--token", "--verbose"],
    ],
)
def test_ordinary_values_are_left_alone(value):
    assert mask_value(value) == value


@pytest.mark.parametrize(
    "build",
    [
        lambda x: {"access_token": x("word"), "secret": x("a"), "GH_TOKEN": x("word")},
        lambda x: {"token": x("hunter2"), "authorization": x("Basic word"), "key": x(BODY)},
        lambda x: {"token": {"id": x(BODY), "kind": "user"}, "auth": ["ann", x("swordfish")]},
        lambda x: {"headers": [["accept", "*/*"], ["x-api-key", x("word")]]},
        lambda x: [{"Key": "DB_PASSWORD", "Value": x("word")}, {"Key": "Team", "Value": "core"}],
        lambda x: ["deploy", "--retries", 3, "--client-secret", x("word"), "prod"],
        lambda x: ["/usr/bin/curl", "-u", "ann:" + x("word"), "https://example.com"],
        lambda x: ["docker", "login", "-p", x("word"), "registry"],
    ],
)
def test_a_value_is_masked_by_the_name_next_to_it(build):
    assert mask_value(build(str)) == build(lambda secret: "[masked]")


PIECES = [*KEYS[:3], BEGIN, END, BODY, "password", "token", "Cookie", "Bearer ", "://", "[masked]"]
PIECES += ["\x1b", "[0m", "['", "', '", "--", "key", "mysql", "-p"]


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*PIECES, *"=:\"' \n\\@,)-a1"]), max_size=14).map("".join))
def test_masking_twice_changes_nothing_more(text):
    once = mask_value({"text": text, text: 1})
    assert mask_value(once) == once


@pytest.mark.parametrize(("rest", "prefixes"), _PREFIXES.items())
@settings(max_examples=3, derandomize=True, deadline=None)
@given(st.data())
def test_the_quick_pass_lets_every_prefix_through(rest, prefixes, data):
    body = data.draw(
        st.from_regex(
            re.compile(rest.replace("}+", "}").replace("*+", "*"), re.ASCII), fullmatch=True
        )
    )
    for prefix in prefixes.split():
        text = f" {prefix}{body}"
        if re.search(_prefixed(), text, re.ASCII):
            assert mask(text).startswith(" [masked]")


def test_lines_around_a_secret_keep_any_characters():
    assert mask("İ\ud800\né password=x1\r\n\udfff") == "İ\ud800\né password=[masked]\r\n\udfff"
