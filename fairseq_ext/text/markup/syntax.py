"""The patterns and names of each kind of markup. Every repeat that may fail is bounded."""

import re

from fairseq_ext.text.words import ALPHABETS_WITHOUT_SPACES, CHINESE_AND_JAPANESE

# A letter or digit of a script that puts spaces between its words. Korean glues its particles.
SPACED = rf"[^\W_{ALPHABETS_WITHOUT_SPACES}{CHINESE_AND_JAPANESE}가-힣]"

# Placeholders and addresses.
_CONVERSION = r"[-+#0]{0,3}\d{0,3}(?:\.(?:\d{1,3}|\*))?(?:hh?|ll?|z)?[sdifuxXeEgGcrop@]"
PRINTF = re.compile(
    rf"%%|%[A-Z_]{{2,40}}%|%\([\w.-]{{1,80}}\){_CONVERSION}"
    # These are percent signs: `5%ige`, `50 %d'économie`, the Turkish `%20den`, and a URL's `%e2`.
    r"|(?!(?:(?<=\d)|(?<=\d ))%[a-z][a-z'’]|%\d+[a-z]{2}|%[a-fE]\d)"
    rf"%(?:(?P<place>[1-9]\d?)\$)?(?P<kind>{_CONVERSION})"
)
NUMBERED = re.compile(r"(?<![\d%])%[1-9](?![\d$]|[.,]\d)")
TEMPLATE = re.compile(
    r"\{\{\{[^{}]{1,200}\}\}\}|\{\{[^{}]{1,200}\}\}|\{%[^{}]{1,200}%\}|<%[^<>]{1,200}%>"
    r"|@@\w{1,80}@@|(?<![\w$])\$(?:[a-z_]\w+|[A-Z_]{4,})",
    re.ASCII,
)
BRACES = re.compile(
    r"""[$%]?\{ ?\$?[\w.\[\]'"-]{0,80} ?(?:[!:][^{}\s]{1,30}|, ?\w{1,20} ?(?:,[^{}]{0,50})?)?\}"""
)
_URL_START = r"(?:https?|ftp)://|(?<![A-Za-z0-9_])www\."
_MAILBOX = r"(?<![A-Za-z0-9_.+-])[A-Za-z0-9][A-Za-z0-9_.+-]{0,63}+@"
_URL_END = r"[A-Za-z0-9/]|\{\w{1,80}\}|(?<=_)\([\w,.%-]{1,80}\)"
_URL = rf"(?:{_URL_START})(?:[_#$%&*+,.:;=?@~-]{{0,20}}+(?:{_URL_END}))++"
_EMAIL = rf"{_MAILBOX}[\w-]+(?:\.[\w-]+)*\.[A-Za-z]{{2,}}"
ADDRESS = re.compile(rf"{_URL}|{_EMAIL}|(?:(?<![\w@])|(?<=\d))@[A-Za-z_]\w*", re.ASCII)
AUTOLINK = re.compile(rf"<((?:https?|ftp|mailto):[^\s<>]{{1,2000}}|{_EMAIL})>", re.ASCII)
WINDOWS_PATH = re.compile(r"(?<!\w)[A-Z]:(?:\\{1,2}[\w.$~-]*[\w$])+\\?", re.ASCII)

# ICU's `{n, plural, one {…} other {…}}`.
_BRANCH = r"(?P<branch>=?[\w-]{1,80}+)\s{0,80}+\{"
CHOICE = re.compile(rf"\{{\s*+(\w++)\s*+,\s*+(\w++)\s*+,\s*+(?:offset:\s*+\d++\s*+)?{_BRANCH}")
BRANCH_END = re.compile(rf"\}}\s{{0,80}}+(?:{_BRANCH}|\}})")
OPTIONAL_PLURAL = re.compile(r"zero|one|two|few|many|=\d+")

# XML, HTML and BBCode. Both patterns give the slash, the name and the attributes.
TAG = re.compile(r'<(/?)(\w[\w:.-]{0,50}+)(/|\s(?:="[^"]{0,2000}+"|[^<>]){0,500}+|)>')
BBCODE = re.compile(r"\[(/?)([A-Za-z][\w]{0,20}+|\*)([= ][^\[\]\n]{1,500}+|)\]")
COMMENT = re.compile(r"<!--.{0,1000}?-->|<[?!][A-Za-z][^<>]{0,500}>", re.DOTALL)
ATTRIBUTE = re.compile(r"""([\w:.-]+)(?:\s*=\s*("[^"]*"|'[^']*'|[^\s"'<>]+))?""")
ENTITY = re.compile(r"&(?:#\d{1,7}|#[xX][\da-fA-F]{1,6}|[A-Za-z][\w.-]{1,60});", re.ASCII)
UNTRANSLATED = re.compile(r"""translate=["']?no\b|\bnotranslate\b|mtype=["']protected""")
FILE_NAME = re.compile(r"[^\s<>]{0,200}?[./~_][^\s<>]{0,200}")


def _names(names: str) -> frozenset[str]:
    return frozenset(names.split())


TRANSLATED_ATTRIBUTES = _names("alt title placeholder aria-label label")
UNCLOSED_TAGS = _names("br hr img input wbr li p td tr")
UNCLOSED_BBCODE = _names("br hr lb rb *")
BBCODE_WITH_VALUE = _names("url color size font img param member method constant signal enum")
BLOCK_TAGS = _names(
    "br hr p div li ul ol dl dt dd table thead tbody tr td th h1 h2 h3 h4 h5 h6 blockquote"
    " section title para item list listitem *"
)
CODE_TAGS = _names(
    "code codeblock pre tt samp script style cmd sys command literal filename function varname"
    " envar classname systemitem userinput computeroutput programlisting screen img ph bpt ept it"
)
ORDERED_TAGS = _names("bx ex sc ec sm em bpt ept it")  # XLIFF's halves of a pair.

# Markdown and reStructuredText.
FENCE = re.compile(
    r"(?<![^\n ])(`{3,20}+|~{3,20}+)[\w+-]{0,20}+"
    r"(?:\Z|(?=\n)(?:(?s:.*?)\n[ \t]{0,20}\1|(?s:.*\S))?)"
)
CODE_SPAN = re.compile(
    rf"(?<!`)(?:(``++)((?s:.){{1,1000}}?)(?<!`)\1(?!`)"
    rf"|(?<!{SPACED})`(?!\s|(?<=>`)</)([^`]{{1,1000}}+)(?<!\s)(?:(?<!\()`|`(?!{SPACED}))(?!`))"
)
ROLE = re.compile(r"(?P<role>(?::[A-Za-z][\w+.-]{0,30}+){1,3}:)`(?P<title>[^`]{1,1000}+)`")
REFERENCE = re.compile(rf"(?<!`)(?P<role>)`(?P<title>[^`]{{1,1000}}+)`__?(?!{SPACED})")
TITLED = re.compile(r"(?s)(.*\S)\s*(<([^<>]+)>)")
PROSE_ROLES = _names(":dfn: :guilabel: :menuselection: :abbr: :emphasis: :strong:")
TITLED_ROLES = _names(":ref: :term: :doc: :download: :numref: :pep: :rfc:") | {""}
FOOTNOTE = re.compile(r"\[(?:#[\w-]{0,40}|\*|\w{1,40})\]_(?!\w)|\[\^[\w-]{1,40}\]:?")
SUBSTITUTION = re.compile(rf"(?<!{SPACED})(?<!\|)\|\w[\w.-]{{0,60}}\|_{{0,2}}(?!{SPACED})")
LINK_START = re.compile(rf"!\[|(?<!{SPACED})\[")
LINK_END = re.compile(
    r"""\](?:\(((?:[^\s()]|\([^\s()]{0,80}\)){1,1000}+)(?: +(?:"[^"]{0,300}"|'[^']{0,300}'))? ?\)"""
    r"|(?<![\d\]]\])\[([\w .-]{1,80})\])?"
)
DELIMITERS = re.compile(r"\*+|_+|~~+")
DUNDER = re.compile(r"(?<!\w)__[a-z][a-z\d_]{0,40}__(?!\w)")
STARRED = re.compile(rf"(?<!{SPACED})(?<!\*)\*([A-Za-z_][A-Za-z\d_]{{0,60}})\*(?!{SPACED})")
IDENTIFIER = re.compile(r"[_\d]|[a-z][A-Z]")
RESTRUCTURED = re.compile(r"``|:`|`_|\b(?:argument|parameter)s?\b")
STRESSED_WORDS = _names(
    "not no never must may should can cannot will do does is are all any only always and or both"
    " before after same very every each exactly really this that with without"
)
USUAL_PARAMETERS = _names(
    "args kwargs self cls obj func fd fp buf msg str len arg attr dst src filename iterable"
    " callback encoding timeout name key value path mode size default flags"
)
ESCAPE = re.compile(r"(?:\\[nr]|\\t(?![a-z]))++(?![a-z]{1,40}[\\{])|\\[\\`*_{}\[\]<>#|$]")
LITERAL_BLOCK = re.compile(r"(?<!:)::(?=[ \t]*$)", re.MULTILINE)
TABLE_ROW = re.compile(r"^[ \t]*+\|(?: |[^|\n]*+\|\S).*\|[ \t]*$", re.MULTILINE)
PIPE = re.compile(r"(?<= )\|(?= )")
# What `sure` matches is no dash of a dialogue, no ordinal number and no `# of files`.
_PREFIX = (
    r"(?P<sure>#{2,6}|#(?= [^a-z])|>++(?! ?\d)|[-*+] \[[ xX]\]|\.\. [\w:-]{1,40}::"
    r"|\[[\w -]{1,80}\]:(?= (?:https?:)?/))|[-*+•]|\d{1,3}[.)]"
)
PREFIX = re.compile(rf"[ \t]*+({_PREFIX})(?=[ \t]+\S)")

# A text without one of the signs has no markup, and a mark starts only at one of the starts.
SIGNS = re.compile(r"[%{}<@$&*_~`\[|\\:w](?:(?<![:w])|(?<=:)[/:]|ww\.)|\n|^\s*[-+>#•.\d]")
STARTS = re.compile(rf"[%{{}}<@$&*_~`\[\]!|\\:#\n]|{_URL_START}|{_MAILBOX}|[A-Z]:\\")
