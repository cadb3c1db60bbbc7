"""The words that tell one class of English notation from another. Each has a test in which it must not fire."""

import re

from talkwire.text.notation.context import Context, cue

# Identifiers
CODE = cue(
    "code codes pin pins otp passcode password cvv cvc zip zipcode postcode id ids ref reference confirmation tracking "
    "serial sku isbn iban routing ssn digits number pnr imei vin mrn rx",
    before=10,
)
NUMBERED_THING = cue(
    "order orders ticket account acct case claim invoice policy card visa mastercard amex booking reservation member "
    "flight train transaction receipt prescription request item model port localhost error status http checking "
    "savings check phone mobile cell fax tel call dial text issue pr cheque plate license passport boeing enter "
    "ring nhs cabin stateroom locker",
    before=4,
)
MESSAGE = cue("text texting forward sms message reply", before=6)
ENDING = cue("ending ends end", before=2)
PERIOD = cue("year quarter period season term lease contract decade", before=4)
ROOM = cue("room rm suite ste ext extension apt apartment unit route highway hwy interstate box form", before=1)
QUANTITY = cue(
    "about around approximately roughly nearly over under than total population balance equals = sum result answer "
    "average limit reached",
    before=3,
)
LABEL = cue(
    "unit size sizes seat seats apt apartment gate gates row room suite flat exit platform terminal section runway bus",
    before=1,
)

# Dates and times
YEAR = cue("in since year until from around circa c built founded born by of before after", before=1)
ERA = cue("bc bce ad ce", after=1)
DATE = cue(
    "on due until dated date monday tuesday wednesday thursday friday saturday sunday mon tue tues wed thu thurs fri "
    "sat sun",
    before=1,
)
MAYBE_DATE = cue(
    "by before after from through thru since starting starts ends ending expires arrives arriving ships effective for "
    "between posted delivered",
    before=1,
)
CARD = cue("card visa mastercard amex", before=12)
VERSION = cue("version v release firmware ip build update python java node ios android ubuntu", before=1)
AT_TIME = cue("at until till", before=1)
ELAPSED = cue("left remaining pace lap split", before=2, after=1)
RATIO = cue("ratio ratios scale dilute diluted dilution mix odds aspect titer titre", before=4, after=2)
DECADE = cue(
    "my your his her our their early mid late low lows high highs upper lower temperatures temps aged music songs "
    "hits rock pop style fashion movies "
    "movie era nostalgia kid kids band bands vibe vibes classic classics film films retro vintage",
    before=3,
    after=1,
)
DURATION = cue(
    "wait for after every within takes took take timeout delay hold rest lasts lasted ago left remaining interval "
    "cooldown retry",
    before=1,
    after=1,
)

# Measures
TIMED = cue(
    "wait for after every within takes took take timeout delay hold rest lasts lasted ago left remaining interval "
    "cooldown retry in a under about time timer duration latency ttl plank sprint work microwave expires per faster "
    "slower long clip video ad backoff behind ahead gap max down",
    before=4,
    after=2,
)
WAIT = cue("wait eta arrives arriving arrive ready takes took ago late delay delayed timeout expires ttl", 3, 1)
LENGTH = cue(
    "long tall wide deep high length height width depth distance altitude elevation above below cable sprint dash "
    "race relay hurdles freestyle backstroke breaststroke butterfly medley pool walk swim swam jump jumped threw turn "
    "radius rope ran",
    before=3,
    after=2,
)
RACE = cue("run race ran running runner marathon finish pace erg row", before=3, after=1)
HEAT = cue("oven bake preheat roast temperature temp fever high low degrees heat", before=5)
PRESSURE = cue("bp pressure systolic mmhg hypertension mm", before=10, after=1)
BABY = cue("baby infant newborn toddler onesie onesies bodysuit bodysuits romper rompers sizes", before=12)
YUAN = cue("china chinese shanghai beijing shenzhen guangzhou chengdu rmb cny yuan alipay wechat", before=12, after=3)
CLOTHES = cue("jacket suit blazer jeans pants trousers inseam waist shoe shoes boots sneakers", before=12)
JEWELRY = cue("gold white yellow rose earrings hoops studs rings chains bands bracelets", after=1)
PRINTING = cue("print prints printing printer printers scans scanner copier", before=8)
MATCH_CLOCK = cue("minute goal scored penalty booked subbed card off winner header", before=4, after=1)
SCORERS = cue("goal goals scored scorer scorers equaliser equalizer", before=12)
STANDINGS = cue("nl al division standings", before=6, after=3)
TALLY = cue("went shot shooting hit converted figures took claimed", before=2)
RECORD = cue("record season overall count home road standings ats conference field", before=3, after=4)
LEAGUE = cue("playoff playoffs postseason league division series winless coach", before=12)
ODDS = cue("odds favourite favorite favourites favorites priced", before=3, after=1)
CRICKET = cue(
    "on unbeaten scored made hit smashed struck finished balls stumps innings off crease knock", before=3, after=2
)

# Signs
SCORE = cue(
    "won win wins winning lead leads led leading ended beat beats lost lose loss score scored final defeated defeat "
    "victory tied draw drew trail trails trailing trailed edged vote voted odds outsiders "
    "favourite favorite aggregate outshot outscored upset match",
    before=6,
    after=1,
)
SUM = cue("= + × ÷ * equals calculate compute subtract solve evaluate", before=3, after=1)
HOURS = cue("open hours from", before=2)
HEADING = cue("step option day week part chapter section level phase tip", before=2)
KEYPAD = cue("press pressing dial dialing hit tap push enter followed key button", before=4, after=1)

# Names
SERIES = cue(
    "chapter part volume vol book act scene section article title phase stage type class grade level tier war bowl "
    "episode appendix schedule division mark category factor round",
    before=1,
)
RULER = cue(
    "charles henry elizabeth george edward william james richard louis philip felipe john paul pius leo benedict "
    "gregory napoleon frederick peter catherine alexander nicholas ivan mary ramses ramesses wilhelm constantine",
    before=1,
)

SMALL_NUMBERS = frozenset("two three four five six seven eight nine ten eleven twelve".split())
_TENS = frozenset("twenty thirty forty fifty sixty seventy eighty ninety".split())
_MEASURED_THINGS = frozenset("tablet capsule pill dose bottle bag TV screen bill voucher".split())
_IRREGULAR_PLURALS = frozenset("people children men women staff feet fish sheep personnel".split())
_NOT_PLURALS = frozenset(
    "is was has as does its this his us plus less unless across thanks always yes expires ends ships arrives leaves "
    "departs works shows remains needs means includes contains appears belongs matches starts begins covers says "
    "stays gets goes takes lands boards runs looks seems indicates requires fails returns applies unlocks closes "
    "opens costs sounds comes gives fixes adds renews sometimes".split()
)


def counts_something(context: Context) -> bool:
    """Whether a plural noun follows the span, which makes it a quantity."""
    word = context.next_word
    is_plural = word.islower() and word.endswith("s") and not word.endswith("ss") and word not in _NOT_PLURALS
    return is_plural or word in _IRREGULAR_PLURALS


def is_before_noun(context: Context) -> bool:
    """Whether the span describes the noun after it, as in "a 5 kg bag", where its unit has no plural."""
    word = context.next_word
    if word.removesuffix("s") in _MEASURED_THINGS:
        return True
    return context.previous in ("a", "an", "A", "An") and bool(word)


def is_label(context: Context) -> bool:
    """Whether the span names a seat, a size or the like, alone or in a list: "seats 22K and 22L"."""
    listed = re.search(r"([A-Za-z]+):? (?:[\d.]+[A-Z]{0,2}(?:,| and| or|, and|, or| to| &) )+\Z", context.before)
    return context.has(LABEL) or bool(listed and listed[1].lower() in LABEL.words)


def pause_after_tens(context: Context) -> str:
    """Return the pause without which "twenty 5 mg tablets" would be heard as twenty five."""
    return ", " if context.previous.lower() in _TENS and context.before.endswith(" ") else ""


def pause_before_number(context: Context) -> str:
    """Return the pause without which "20 5 mg tablets" would be heard as twenty five."""
    return "," if not context.attached and context.after(1)[1:2].isdecimal() else ""
