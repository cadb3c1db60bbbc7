"""English notation, class by class. The sentences and their readings were written by a model."""

import json
import os
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from readings import said, table

from talkwire.text.notation.context import Cue
from talkwire.text.notation.english import cues

OUTSIDE = Path(os.environ.get("TALKWIRE_TEST_DATA", Path(__file__).parents[3] / "shared")) / "reading/cases.json"


@pytest.mark.parametrize(
    ("text", "expected"),
    table(r"""
        Your code is:⏎⏎482913 ⇒ Your code is: four eight two, nine one three
        Case 4417-2290, ZIP 02139-4307 ⇒ Case four four one seven, two two nine zero, ZIP zero two one three nine, four three zero seven
        Card 4111 1111 1111 1111 ⇒ Card four one one one, one one one one, one one one one, one one one one
        Booking XEHM4B, gate B12 ⇒ Booking X E H M, four, B, gate B twelve
        Call 1-800-555-0142 ⇒ Call one, eight hundred, five five five, zero one four two
        It went 9-4-2 on 192.168.0.1 ⇒ It went nine, four, two on one nine two dot one six eight dot zero dot one
        ₹12,50,000 or Rs. 2 crore ⇒ twelve lakh fifty thousand rupees or two crore rupees
        $2 to $3 million, $500-$2k, $5b ⇒ two to three million dollars, five hundred dollars to two thousand dollars, five billion dollars
        $50 CAD, €1.234,56, $(0.12) ⇒ fifty Canadian dollars, one thousand two hundred and thirty four euros and fifty six cents, minus twelve cents
        03/04/2026, 25/12/2026, 12-Mar-2026 ⇒ March fourth, twenty twenty six, the twenty fifth of December, twenty twenty six, the twelfth of March, twenty twenty six
        Open Mon–Sat 9:00-17:30 ⇒ Open Monday to Saturday nine o'clock to seventeen thirty
        She sat on the Sun deck with Jan ⇒ She sat on the Sun deck with Jan
        A time of 2:03:59 ⇒ A time of two hours three minutes fifty nine seconds
        Take 1-1/2 tablets q6h ⇒ Take one and a half tablets every six hours
        Take 20 5 mg tablets ⇒ Take twenty, five milligram tablets
        15 mg/kg/day, 5 mg/325 mg ⇒ fifteen milligrams per kilogram per day, five milligrams slash three hundred and twenty five milligrams
        It is 130 lbs., or 22 x 14 in. at most ⇒ It is one hundred and thirty pounds, or twenty two by fourteen inches at most
        Put 5 in the box, 1 in 4 ⇒ Put five in the box, one in four
        She said "wait 30" and left ⇒ She said "wait thirty" and left
        It is 5m, or 5/12 ⇒ It is five m, or five slash twelve
        Lows of -10 to –5, UTC-5 ⇒ Lows of minus ten to minus five, UTC minus five
        Add 1e-3 to 2⁶ and x² ⇒ Add one times ten to the power of minus three to two to the power of six and x squared
        Dial *67, then **#**. ⇒ Dial star six seven, then pound.
        So $\frac{a + b}{2}$ it is ⇒ So a plus b divided by two it is
        Call Dr. Lee at St. Mary's on Oak Dr. It is near. ⇒ Call Dr Lee at Saint Mary's on Oak Drive. It is near.
        Send W-2s for over-65s and under-6s ⇒ Send W-twos for over-sixty fives and under-sixes
        An under-5s reply at T-10s ⇒ An under-five seconds reply at T-ten seconds
        It runs 10/16–11/15 ⇒ It runs October sixteenth to November fifteenth
        Odds of 5/2-7/2 ⇒ Odds of five slash two to seven slash two
        Save $$$5 now ⇒ Save five dollars now
        Add 1/4-1/2 cup ⇒ Add one quarter to one half cup
        Take the 4/5/6 ⇒ Take the four slash five slash six
        It went to (***) ***-7734. ⇒ It went to (XXX) X X X, seven seven three four.
        It is ***-1200*** now ⇒ It is minus one thousand two hundred now
        The door code is 4092#. ⇒ The door code is four zero nine two pound.
        Limes are 3/$5, or $1/$2 ⇒ Limes are three for five dollars, or one dollar slash two dollars
        Dinner is $$$, lunch is less ⇒ Dinner is three dollar signs, lunch is less
        Today: ~~$12~~ **$8** ⇒ Today: previously twelve dollars, eight dollars
        Down from ~~$12~~ to $8 ⇒ Down from twelve dollars to eight dollars
        It is 48"W x 2'D ⇒ It is forty eight inches wide by two feet deep
        He leads by 3'09" and is 5'11" ⇒ He leads by three minutes nine seconds and is five foot eleven
        Havertz (90+4') won it ⇒ Havertz (minute ninety plus four) won it
        Press ⌘⇧P ⇒ Press Command Shift P
        It is 0.92 EUR, C$0.73 or $0.50 ⇒ It is ninety two euro cents, seventy three Canadian cents or fifty cents
        Come Mon–Fri, 9–5 ⇒ Come Monday to Friday, nine to five
        As of Friday, 11-3 is their record ⇒ As of Friday, eleven, three is their record
        Go to 55 W 46th St for a 65 W charger ⇒ Go to fifty five West forty sixth Street for a sixty five watt charger
        The onesie comes in 12M ⇒ The onesie comes in twelve M
        Buy 2x4s and rest 3x45s ⇒ Buy two by fours and rest three by forty five seconds
        Use numpy>=2 or i % 5 on .NET ⇒ Use numpy is at least two or i modulo five on dot NET
        It is 10 % off ⇒ It is ten percent off
        The diff is +21/-8 ⇒ The diff is plus twenty one slash minus eight
        He took 4/32 in all, and I took 1/2 at noon ⇒ He took four slash thirty two in all, and I took one half at noon
        They are 10W-4D-2L ⇒ They are ten W, four D, two L
        Well ...maybe .Then go ⇒ Well ...maybe .Then go
        Send the 1099-INT ⇒ Send the ten ninety nine I N T
        You are 32w1d ⇒ You are thirty two weeks one day
        Bring 2 × 23 kg ⇒ Bring two times twenty three kilograms
        It is €9 (≈ $10) ⇒ It is nine euros (about ten dollars)
        Take seats 14A–C ⇒ Take seats fourteen A to C
        It is 18K white gold, with 14k reviews ⇒ It is eighteen K white gold, with fourteen thousand reviews
        The U21s had a goal at 23' ⇒ The U twenty ones had a goal at minute twenty three
        Set the goal at 8' high ⇒ Set the goal at eight feet high
        The net is ($412.75), after the fee ($35) ⇒ The net is minus (four hundred and twelve dollars and seventy five cents), after the fee (thirty five dollars)
        It is in [0, 1) or (0,1], not [0, 1] ⇒ It is in zero inclusive to one exclusive or zero exclusive to one inclusive, not zero, one
        A 5* hotel, *for just 5*, and $5* off ⇒ A five star hotel, for just five, and five dollars off
        Rated ★★★★☆ or 4.5⭐ today ⭐ ⇒ Rated four stars or four point five stars today
        He took 5-27, and it took 5-10 minutes ⇒ He took five, twenty seven, and it took five to ten minutes
        It is 10k gold, or 14kt, in a 14 kt wind ⇒ It is ten k gold, or fourteen kt, in a fourteen knot wind
        Use ****4821 or •••• 7734 ⇒ Use … four eight two one or … seven seven three four
        It is ▲ 2%, then down ▼ 3% ⇒ It is up two percent, then down three percent
        Fly LAX ↔ SFO or SFO ➡️ NRT ⇒ Fly LAX to and from SFO or SFO to NRT
        Done in <3 days <3 ⇒ Done in less than three days
        EUR/USD 1.08 or RM50 ⇒ EUR slash USD one point zero eight or RM fifty
        From $5 to $100k ⇒ From five dollars to one hundred thousand dollars
        It is $9/mo. for now ⇒ It is nine dollars per month for now
        Step 2/3 has 4/6 done and 3/4 tests ⇒ Step two slash three has four slash six done and three slash four tests
        Come by 5/10, rated 5/10 ⇒ Come by five slash ten, rated five out of ten
        He is 12st 4lb and 5ft9 on the 21st ⇒ He is twelve stone four pounds and five foot nine on the twenty first
        It took 2h35, then 2m30s, at 1430 hrs ⇒ It took two hours thirty five minutes, then two minutes thirty seconds, at fourteen thirty hours
        Scores in the 700s, some 404s, a 500s timeout ⇒ Scores in the seven hundreds, some four oh fours, a five hundred second timeout
        It is HER2-, Rh-, in EU- and US-made tests ⇒ It is HER two negative, Rh negative, in EU- and US-made tests
        For Q1-Q3, in XS-XL ⇒ For Q one to Q three, in XS to XL
        Seats 22K and 22L, or 32W x 34L ⇒ Seats twenty two K and twenty two L, or thirty two W times thirty four L
        Do 3 × 8–12 ⇒ Do three times eight to twelve
        Go to 48°51'24"N ⇒ Go to forty eight degrees fifty one minutes twenty four seconds N
        Take 5 mg BID near Mt. Hood, or BID on it ⇒ Take five milligrams B I D near Mount Hood, or BID on it
        Today, No. 2 plays ⇒ Today, number two plays
        Put ./bin in $PATH on x86_64, see #general ⇒ Put dot slash bin in dollar PATH on x eighty six underscore sixty four, see hash general
        Use the * wildcard ⇒ Use the star wildcard
        Send your 2024 W-2 ⇒ Send your twenty twenty four W-two
        The 501s are in, with 2700K bulbs and 3M hooks ⇒ The five oh ones are in, with two thousand seven hundred K bulbs and three M hooks
        You are on 3.8.18, due 03.08.18 ⇒ You are on three point eight point eighteen, due March eighth, eighteen
        Ring 111 from cabin 9246 ⇒ Ring one one one from cabin nine two four six
        Built c. 1220–1270 ⇒ Built c. twelve twenty to twelve seventy
        In 2T–5T, with a 6-qt. pot ⇒ In two T to five T, with a six quart pot
        Sat. 12 July, Sec. 114, at 9:09/mile ⇒ Saturday the twelfth of July, section one hundred and fourteen, at nine oh nine per mile
        In $20s or $50s, with omega-3s and six 180s ⇒ In twenties or fifties, with omega-threes and six one eighties
        Is it the fox ?, she asked. ⇒ Is it the fox ?, she asked.
        Add a mark such as !, @, or #. ⇒ Add a mark such as exclamation mark, at, or hash.
        Type "." or (!@#), then press 1 or #. ⇒ Type dot or exclamation mark at hash, then press one or pound.
        The password is Sea_24! Your password is ready! ⇒ The password is Sea underscore twenty four exclamation mark. Your password is ready!
        Article number 802.758.87 ⇒ Article number eight zero two dot seven five eight dot eight seven
        Take twenty 5 mg tablets at ≥38°C ⇒ Take twenty , five milligram tablets at at least thirty eight degrees Celsius
        They are 20-1, at 50-1 odds ⇒ They are twenty dash one, at fifty to one odds
        It went (+3/−1) ⇒ It went (plus three slash minus one)
        Like 12-3456789, or 5-10000 units ⇒ Like one two, three four five, six seven eight nine, or five to ten thousand units
        Stop checks 2210–2215 ⇒ Stop checks two thousand two hundred and ten to two thousand two hundred and fifteen
        Bill CPT 99213, or IDR 50000 ⇒ Bill CPT nine nine two one three, or IDR fifty thousand
        Reference 4821 7735 6GB ⇒ Reference four eight two one, seven seven three five six GB
        Buy Air Jordan 1s, with a TTL 5s ⇒ Buy Air Jordan one s, with a TTL five seconds
        A 2-3 zone, a 2-3 day wait ⇒ A two, three zone, a two to three day wait
        Take 5/20 mg at 50/60Hz ⇒ Take five slash twenty milligrams at fifty slash sixty hertz
        It is 200 mg - 2 tablets, 500 m - 1 km ⇒ It is two hundred milligrams , two tablets, five hundred meters to one kilometer
        Room 5 - 10 guests, 9 AM - 12 people ⇒ Room five, ten guests, nine AM , twelve people
        From 28 Dec–3 Jan, noon–5pm ⇒ From the twenty eighth of December to the third of January, noon to five PM
        Your 1/8 payment, and 3/4–3/8 ⇒ Your one slash eight payment, and March fourth to March eighth
        She hit eight 4s and some 6s ⇒ She hit eight fours and some six s
        Grade I-II, stage IIIB, an IVC ⇒ Grade one to two, stage three B, an IVC
        The 2024 MB has 4k video ⇒ The twenty twenty four MB has four k video
        The card ends 4821 ⇒ The card ends four eight two one
        It is 45:00, on 2 Dec 5 pm ⇒ It is forty five minutes, on the second of December five PM
        Go to 10119 Berlin, with 12345 people ⇒ Go to one zero one one nine Berlin, with twelve thousand three hundred and forty five people
        It is 9400 1118 24 ⇒ It is nine four zero zero, one one one eight, two four
        It is E£18, 25,000₫ or 95 zł ⇒ It is eighteen Egyptian pounds, twenty five thousand Vietnamese dong or ninety five Polish zlotys
        Kerry won 0-20 to 0-16, and finished 15–0 ⇒ Kerry won zero, twenty to zero, sixteen, and finished fifteen, zero
        It is $3/sq ft, or 2 goals/game ⇒ It is three dollars per square foot, or two goals per game
        Rated BBB-, at its 52W high ⇒ Rated BBB minus, at its fifty two W high
        The Jets are 3-9, and the fees are 3-9 ⇒ The Jets are three, nine, and the fees are three to nine
        On 12 Jun 25, 0800-1730 ⇒ On the twelfth of June twenty five, zero eight hundred to seventeen thirty
        Take size 8/10 in December 3/4 ⇒ Take size eight slash ten in December three slash four
        Use 3.9-3.12 with 0..10 ⇒ Use three point nine to three point one two with zero dot dot ten
        Sent to t***@a.com, *not* **b**@c ⇒ Sent to t star star star at a dot com, not b at c
        A 2/10 discount, a 9/10 rating ⇒ A two slash ten discount, a nine out of ten rating
        We are on 116 123, with 100 250 mg doses ⇒ We are on one one six, one two three, with one hundred, two hundred and fifty milligram doses
        A 21-in. deck, a 2-in-1 ⇒ A twenty one inch deck, a two-in-one
        An offset of +01:00 ⇒ An offset of plus zero one colon zero zero
        They won Game III 24–12 ⇒ They won Game three, twenty four to twelve
        A $90 B&B, or $5 M a year ⇒ A ninety dollar B and B, or five million dollars a year
        It is 5-325 mg, not 5-10 mg ⇒ It is five dash three hundred and twenty five milligrams, not five to ten milligrams
        Give 1 tsp/5 mL at 50 m.p.h. ⇒ Give one teaspoon slash five milliliters at fifty m.p.h.
        Try *123# ⇒ Try star one two three pound
        Take 5 mg M/W/F, for £3 p/m or 4 U/L ⇒ Take five milligrams M slash W slash F, for three pounds p slash m or four U per liter
        Under 115 in and 50 lb, with 529 sq. in. of room ⇒ Under one hundred and fifteen inches and fifty pounds, with five hundred and twenty nine square inches of room
        Built by William I in 1078 ⇒ Built by William the First in ten seventy eight
        The baby sack is 0–6M, or else in the largest of the three sizes we have, 18–36M ⇒ The baby sack is zero to six months, or else in the largest of the three sizes we have, eighteen to thirty six months
        Hello ! I will add . ⇒ Hello ! I will add .
        It was 3/4 at best ⇒ It was three quarters at best
        Run k8s on two 20V cells ⇒ Run k eight s on two , twenty volts cells
        The code for payments is CHASUS33 ⇒ The code for payments is C H A S U S, three three
        It is £9 inc. VAT at ACME.COM, says my ex. ⇒ It is nine pounds including VAT at ACME dot COM, says my ex.
        Your 2k erg time ⇒ Your two k erg time
        Ask John E. Smith ⇒ Ask John E. Smith
        It shipped.The fee is$5 on March3 ⇒ It shipped. The fee is five dollars on March third
        <say-as interpret-as="cardinal">1999</say-as> and <say-as interpret-as="ordinal">3</say-as> ⇒ one thousand nine hundred and ninety nine and third
        <say-as interpret-as="date" format="dmy">03/04/2026</say-as> ⇒ the third of April, twenty twenty six
    """),
)
def test_a_class_is_said_as_a_person_would(text, expected):
    assert said(text) == expected


# Each cue, a sentence in which it fires, and one that has its word but in which it must not.
CUES = table("""
    CODE ⇒ The PIN is 2019 ⇒ two zero one nine ⇒ The code has 2019 lines ⇒ two thousand and nineteen lines
    NUMBERED_THING ⇒ Order 4821 is late ⇒ four eight two one ⇒ Order 150 shirts ⇒ one hundred and fifty shirts
    ENDING ⇒ It ends in 4821 ⇒ four eight two one ⇒ It ends in 120 days ⇒ one hundred and twenty days
    PERIOD ⇒ The year ending in 2025 ⇒ twenty twenty five ⇒ This year use the card ending in 2025 ⇒ two zero two five
    ROOM ⇒ Go to room 204 ⇒ two oh four ⇒ In that room 204 people sat ⇒ two hundred and four people
    QUANTITY ⇒ The total is 123456 ⇒ one hundred and twenty three thousand ⇒ About your PIN: 123456 ⇒ one two three
    LABEL ⇒ Take size 8M ⇒ eight M ⇒ The size is 8M users ⇒ eight million users
    YEAR ⇒ Built in 1850 ⇒ eighteen fifty ⇒ Sold in 1850 stores ⇒ one thousand eight hundred and fifty stores
    ERA ⇒ It was 1066 AD ⇒ ten sixty six ⇒ I sent 1066, ad included ⇒ one thousand and sixty six
    DATE ⇒ Due 5/12 ⇒ May twelfth ⇒ Start on 1/2 tablet ⇒ one half tablet
    VERSION ⇒ Use Python 3.12 ⇒ three point twelve ⇒ Python is 3.12 times slower ⇒ three point one two
    AT_TIME ⇒ Mix it at 1:20 ⇒ at one twenty ⇒ At home, mix 1:20 ⇒ one to twenty
    ELAPSED ⇒ With 2:00 left ⇒ two minutes left ⇒ He left at 2:00 ⇒ two o'clock
    RATIO ⇒ Dilute it 1:20 ⇒ one to twenty ⇒ Bring the scale at 1:20 ⇒ at one twenty
    DECADE ⇒ In his 30s ⇒ thirties ⇒ His 30s timeout ⇒ thirty second
    DURATION ⇒ The 30s delay ⇒ thirty seconds ⇒ After her 30s ⇒ thirties
    TIMED ⇒ Hold it for 30s ⇒ thirty seconds ⇒ Time for the 80s ⇒ eighties
    WAIT ⇒ It arrives in 6m ⇒ six minutes ⇒ Wait by the 6m pool ⇒ six meters
    LENGTH ⇒ It is 6m long ⇒ six meters ⇒ A high of 6m users ⇒ six million users
    RACE ⇒ I ran a 5k ⇒ five k ⇒ I ran 5k steps ⇒ five thousand steps
    HEAT ⇒ Bake at 350F ⇒ degrees Fahrenheit ⇒ The oven is in unit 3F ⇒ three F
    PRESSURE ⇒ BP was 120/80 ⇒ twenty over eighty ⇒ Check BP 1/2 hour later ⇒ one half hour
    MATCH_CLOCK ⇒ He scored on 45' ⇒ forty five' ⇒ The goal is 8' tall ⇒ eight feet
    BABY ⇒ The onesie is 0-3M ⇒ zero to three months ⇒ The baby app has 2-3M users ⇒ three million users
    CLOTHES ⇒ The suit is 42L ⇒ forty two L ⇒ The suit bag holds 120L ⇒ twenty liters
    ODDS ⇒ The 7/2 favourite ⇒ seven to two ⇒ The odds are 1/2 of that ⇒ one half of
    MESSAGE ⇒ Forward it to 7726 ⇒ seven seven two six ⇒ Forward it to 1250 people ⇒ one thousand two hundred
    YUAN ⇒ Send ¥80 to Shanghai ⇒ eighty Chinese yuan ⇒ From Tokyo it is ¥80 to Shanghai ⇒ eighty yen
    LEAGUE ⇒ They miss the playoffs at 4-10 ⇒ four, ten ⇒ The playoffs last 4-10 weeks ⇒ four to ten weeks
    JEWELRY ⇒ She has 14k earrings ⇒ fourteen k earrings ⇒ We sold 50k earrings ⇒ fifty thousand earrings
    MAYBE_DATE ⇒ It ships by 3/4 ⇒ three slash four ⇒ Cut it by 3/4 of an inch ⇒ three quarters of
    CARD ⇒ The card expires on 08/27 ⇒ zero eight slash twenty seven ⇒ The card ships on 08/27 ⇒ August twenty seventh
    RECORD ⇒ They are 3-5 this season ⇒ three, five ⇒ This season takes 3-5 weeks ⇒ three to five weeks
    CRICKET ⇒ Root is on 112* ⇒ twelve not out ⇒ We scored a 5* rating ⇒ five star rating
    PRINTING ⇒ It prints 10 ppm ⇒ pages per minute ⇒ The printer emits 3 ppm of ozone ⇒ parts per million
    SCORERS ⇒ Goals from Saka (23') ⇒ minute twenty three ⇒ Both goals need a net (24') ⇒ twenty four feet
    STANDINGS ⇒ They are 2 GB in the NL East ⇒ two GB ⇒ The standings app is 2GB ⇒ two gigabytes
    TALLY ⇒ They went 2/5 on the power play ⇒ two out of five ⇒ We went 3/4 of the way ⇒ three quarters
    SCORE ⇒ We won 4-2 ⇒ four to two ⇒ The score is 4 - 2 = 2 ⇒ four minus two
    SUM ⇒ Calculate 4 - 9 ⇒ four minus nine ⇒ The dose = 5-10 mg ⇒ five to ten
    HOURS ⇒ We are open 9-5 ⇒ nine to five ⇒ Open case 9021-5113 ⇒ nine zero two one, five
    HEADING ⇒ Step 1 - 5 tips ⇒ one, five tips ⇒ Each day, 1 - 5 tips ⇒ one to five tips
    KEYPAD ⇒ Press * now ⇒ star now ⇒ Enter 6 * 7 ⇒ six times seven
    SERIES ⇒ Read Part I first ⇒ Part one ⇒ The part I like ⇒ part I like
    RULER ⇒ Ask Henry V ⇒ Henry the Fifth ⇒ I told Henry I would ⇒ Henry I would
""")


def test_every_cue_is_tested():
    assert {row[0] for row in CUES} == {name for name, value in vars(cues).items() if isinstance(value, Cue)}


@pytest.mark.parametrize(
    ("name", "fires", "reading", "must_not_fire", "other_reading"), CUES, ids=[row[0] for row in CUES]
)
def test_a_cue_fires_only_where_it_should(name, fires, reading, must_not_fire, other_reading):
    for sentence in (fires, must_not_fire):
        assert getattr(cues, name).words & set(re.findall("[a-z]+|=", sentence.lower()))
    assert reading in said(fires)
    assert other_reading in said(must_not_fire)


@pytest.mark.parametrize(
    ("untidy", "tidy"),
    [
        ("12\u202f500 people", "12,500 people"),
        ("12\u00a0500\u00a0kg", "12,500 kg"),
        ("CHF 12'500", "CHF 12,500"),
        ("5  kg  and  $ 5", "5 kg and $5"),
        ("5‑10, 5–10, 5—10, 5 – 10 or 5 -10 days", "5-10, 5-10, 5-10, 5-10 or 5-10 days"),
        ("−5, –5 or —5", "-5, -5 or -5"),
        ("555‑123‑4567 or 555–123–4567", "555-123-4567 or 555-123-4567"),
        ("5’11” at 3pm", "5'11\" at 3 PM"),
        ("１２％ of ＄５", "12% of $5"),
        ("**$**<b>5</b>", "$5"),
    ],
)
def test_untidy_text_reads_as_the_tidy_form_does(untidy, tidy):
    assert said(untidy) == said(tidy)


@pytest.mark.skipif(not OUTSIDE.exists(), reason="TALKWIRE_TEST_DATA has no reading cases")
def test_the_outside_cases():
    wrong = []
    for case in json.loads(OUTSIDE.read_text("utf-8")):
        spoken = " ".join(said(case["input"], case["language"]).replace("-", " ").split())
        has_all = all(re.search(pattern, spoken, re.IGNORECASE) for pattern in case["must"])
        if not has_all or any(re.search(pattern, spoken, re.IGNORECASE) for pattern in case["must_not"]):
            wrong.append(spoken)
    assert wrong == []


SHAPES = (
    "D DD DDDD DDDDDD D.DD D,DDD $D.DD $DDk €DD DD% D°C D.Dkg DDmg/DmL D-DD DDD-DDDD D:DD D:DDpm D/D D/DD/20DD "
    "D-D/D D½ #DDD ADD DDth D'D\" DxD D.D.D DD,DD,DDD Dm DDs D^D D² (DDD) DeD"
).split()
shapes = st.sampled_from(SHAPES)
openings = st.sampled_from(["It is", "Your code is", "On", "At", "We won", "Room", "In March", "Dial", "Mix", "a"])
endings = st.sampled_from(["", ".", " users", " Main St", " kg", " = 1", " left", " pm"])
languages = st.sampled_from(["english", "english", "english", "german", "french", "spanish", "italian", "portuguese"])


@settings(max_examples=400)
@given(openings, shapes, endings, languages, st.randoms())
def test_no_digit_is_lost(opening, shape, ending, language, random):
    """If a digit were lost, another in its place would sound the same."""
    written = re.sub("D", lambda _: random.choice("123456789"), shape)
    at = random.choice([index for index, mark in enumerate(shape) if mark == "D"])
    other = written[:at] + random.choice("123456789".replace(written[at], "")) + written[at + 1 :]
    spoken = said(f"{opening} {written}{ending}", language)
    assert spoken != said(f"{opening} {other}{ending}", language)
    assert language != "english" or not re.search(r"[\d½²$€%°]", spoken)


@settings(max_examples=200)
@given(
    openings,
    st.sampled_from("-–−‑"),
    st.sampled_from(["7", "4.5", "$20", "12%", "3°C", "2.5 kg", "½", "1,200"]),
    endings,
)
def test_no_sign_is_lost(opening, sign, amount, ending):
    assert "minus" in said(f"{opening} {sign}{amount}{ending}")


@pytest.mark.parametrize(
    ("character", "words"),
    list(
        zip(
            "½⅓⅔¼¾⅕⅘⅙⅐⅛⅞⅑⅒",
            "half third thirds quarter quarters fifth fifths sixth seventh eighth eighths ninth tenth".split(),
            strict=True,
        )
    ),
)
@pytest.mark.parametrize("shape", ["{}", "2{} cups", "2 {} in.", "{}-1 tsp", '2-{}"', "Room {}"])
def test_no_fraction_is_lost(character, words, shape):
    assert re.search(rf"\b{words}\b", said(shape.format(character)))
