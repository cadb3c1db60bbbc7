"""What differs between German, French, Spanish, Italian and Portuguese. Names of units and months are Babel's."""

from typing import NamedTuple


class Noun(NamedTuple):
    """A counted noun, whose gender its number agrees with."""

    one: str
    several: str
    is_feminine: bool = False


class Table(NamedTuple):
    """One language's words for notation. The templates are filled with number words."""

    code: str
    yes_and_no: tuple[str, str]
    comma: str
    minus: str
    plus: str
    to: str
    per: str
    keys: dict[str, str]  # of a telephone
    key_verbs: str
    code_cues: str  # the nouns that name an identifier
    links: str  # may stand between such a noun and its digits
    address_marks: str  # the names of . / @ _ - + :
    currencies: dict[str, Noun]
    cents: dict[str, Noun]
    with_cents: str
    scales: dict[str, Noun]  # by the ways in which they are written
    of: str  # between millions and what they count
    feminine_units: str
    date: str
    with_year: str
    first_day: str  # if the first of a month is not said as its number
    full_hour: str
    hour_and_minutes: str
    time_cues: str
    ordinal_endings: dict[str, str]  # and the rules that spell each


def _scales(*rows: tuple[str, Noun]) -> dict[str, Noun]:
    return {written: noun for others, noun in rows for written in (noun.one, noun.several, *others.split())}


GERMAN = Table(
    code="de",
    yes_and_no=("ja", "nein"),
    comma="Komma",
    minus="minus",
    plus="plus",
    to="bis",
    per="pro",
    keys={"*": "Stern", "#": "Raute"},
    key_verbs="drücken drücke drück wählen wähle taste",
    code_cues="code nummer nr pin tan plz postleitzahl iban passwort endung endziffern bestellung "
    "ticket konto karte telefon tel",
    links="ist lautet war sind lauten endet auf mit",
    address_marks="Punkt,Schrägstrich,at,Unterstrich,Bindestrich,plus,Port",
    currencies={
        "EUR": Noun("Euro", "Euro"), "USD": Noun("Dollar", "Dollar"), "GBP": Noun("Pfund", "Pfund"),
        "CHF": Noun("Franken", "Franken"), "BRL": Noun("Real", "Real"), "JPY": Noun("Yen", "Yen"),
    },
    cents={"EUR": Noun("Cent", "Cent"), "USD": Noun("Cent", "Cent"), "CHF": Noun("Rappen", "Rappen")},
    with_cents="{whole} {number}",
    scales=_scales(
        ("Tsd. k", Noun("tausend", "tausend")),
        ("Mio. Mio M", Noun("Million", "Millionen", True)),
        ("Mrd. Mrd", Noun("Milliarde", "Milliarden", True)),
    ),
    of="",
    feminine_units="hour minute second calorie mile",
    date="{day} {month}",
    with_year="{date} {year}",
    first_day="",
    full_hour="{hour} Uhr",
    hour_and_minutes="{hour} Uhr {minutes}",
    time_cues="um ab bis von gegen zwischen und",
    ordinal_endings={},
)  # fmt: skip
FRENCH = Table(
    code="fr",
    yes_and_no=("oui", "non"),
    comma="virgule",
    minus="moins",
    plus="plus",
    to="à",
    per="par",
    keys={"*": "étoile", "#": "dièse"},
    key_verbs="appuyez appuyer tapez composez touche",
    code_cues="code numéro n° pin référence commande dossier ticket compte identifiant iban terminant "
    "appelez composez téléphone tél",
    links="est le la de par sont postal vérification confirmation suivi client réservation secret sécurité",
    address_marks="point,slash,arobase,tiret bas,tiret,plus,port",
    currencies={
        "EUR": Noun("euro", "euros"), "USD": Noun("dollar", "dollars"), "GBP": Noun("livre", "livres", True),
        "CHF": Noun("franc", "francs"), "BRL": Noun("réal", "réaux"), "JPY": Noun("yen", "yens"),
    },
    cents={"EUR": Noun("centime", "centimes"), "USD": Noun("cent", "cents"), "CHF": Noun("centime", "centimes")},
    with_cents="{whole} {number}",
    scales=_scales(
        ("k", Noun("mille", "mille")), ("M", Noun("million", "millions")), ("Md Mds", Noun("milliard", "milliards"))
    ),
    of="de",
    feminine_units="hour minute second calorie",
    date="{day} {month}",
    with_year="{date} {year}",
    first_day="premier",
    full_hour="{hour} {hours}",
    hour_and_minutes="{hour} {hours} {minutes}",
    time_cues="à de dès vers avant après entre et est",
    ordinal_endings={
        **dict.fromkeys(["er", "e", "ème", "eme", "ᵉ", "ᵉʳ"], "ordinal-masculine"),
        **dict.fromkeys(["re", "ère", "ʳᵉ"], "ordinal-feminine"),
    },
)  # fmt: skip
SPANISH = Table(
    code="es",
    yes_and_no=("sí", "no"),
    comma="coma",
    minus="menos",
    plus="más",
    to="a",
    per="por",
    keys={"*": "asterisco", "#": "almohadilla"},
    key_verbs="pulse pulsa presione presiona marque marca oprima tecla",
    code_cues="código número nº pin clave referencia pedido cuenta localizador folio iban terminada termina teléfono "
    "llame llama llámenos marque",
    links="es el al de en son postal verificación confirmación seguimiento cliente reserva seguridad acceso",
    address_marks="punto,barra,arroba,guion bajo,guion,más,puerto",
    currencies={
        "EUR": Noun("euro", "euros"), "USD": Noun("dólar", "dólares"), "GBP": Noun("libra", "libras", True),
        "CHF": Noun("franco", "francos"), "BRL": Noun("real", "reales"), "JPY": Noun("yen", "yenes"),
        **dict.fromkeys(["MXN", "ARS", "COP", "CLP", "pesos"], Noun("peso", "pesos")),
    },
    cents={"EUR": Noun("céntimo", "céntimos"), **dict.fromkeys(["USD", "MXN", "pesos"], Noun("centavo", "centavos"))},
    with_cents="{whole} con {cents}",
    scales=_scales(
        ("k", Noun("mil", "mil")), ("M", Noun("millón", "millones")), ("", Noun("mil millones", "mil millones"))
    ),
    of="de",
    feminine_units="hour calorie mile hectare",
    date="{day} de {month}",
    with_year="{date} de {year}",
    first_day="",
    full_hour="{hour}",
    hour_and_minutes="{hour} {minutes}",
    time_cues="las la",
    ordinal_endings={
        **dict.fromkeys(["º", ".º", ".°"], "ordinal-masculine"),
        **dict.fromkeys(["ª", ".ª"], "ordinal-feminine"),
        **dict.fromkeys(["er", ".er", ".ᵉʳ"], "ordinal-masculine-adjective"),
    },
)  # fmt: skip
ITALIAN = Table(
    code="it",
    yes_and_no=("sì", "no"),
    comma="virgola",
    minus="meno",
    plus="più",
    to="a",
    per="per",
    keys={"*": "asterisco", "#": "cancelletto"},
    key_verbs="prema premi premere digiti digita tasto",
    code_cues="codice numero pin cap riferimento ordine pratica conto iban termina telefono chiami chiama",
    links="è il di con d sono postale verifica conferma cliente prenotazione sicurezza accesso",
    address_marks="punto,barra,chiocciola,trattino basso,trattino,più,porta",
    currencies={
        "EUR": Noun("euro", "euro"), "USD": Noun("dollaro", "dollari"), "GBP": Noun("sterlina", "sterline", True),
        "CHF": Noun("franco", "franchi"), "BRL": Noun("real", "real"), "JPY": Noun("yen", "yen"),
    },
    cents=dict.fromkeys(["EUR", "USD", "CHF"], Noun("centesimo", "centesimi")),
    with_cents="{whole} e {number}",
    scales=_scales(("mln M", Noun("milione", "milioni")), ("mld", Noun("miliardo", "miliardi"))),
    of="di",
    feminine_units="hour calorie",
    date="{day} {month}",
    with_year="{date} {year}",
    first_day="primo",
    full_hour="{hour}",
    hour_and_minutes="{hour} e {minutes}",
    time_cues="alle dalle le ore all",
    ordinal_endings={"º": "ordinal-masculine", "ª": "ordinal-feminine"},
)  # fmt: skip
PORTUGUESE = Table(
    code="pt",
    yes_and_no=("sim", "não"),
    comma="vírgula",
    minus="menos",
    plus="mais",
    to="a",
    per="por",
    keys={"*": "asterisco", "#": "jogo da velha"},
    key_verbs="pressione prima aperte tecle digite tecla",
    code_cues="código número nº pin senha cep cpf referência pedido protocolo conta iban final terminado telefone "
    "ligue",
    links="é o para de do da em são postal verificação confirmação rastreio cliente reserva segurança acesso",
    address_marks="ponto,barra,arroba,sublinhado,hífen,mais,porta",
    currencies={
        "EUR": Noun("euro", "euros"), "USD": Noun("dólar", "dólares"), "GBP": Noun("libra", "libras", True),
        "CHF": Noun("franco", "francos"), "BRL": Noun("real", "reais"), "JPY": Noun("iene", "ienes"),
    },
    cents={"EUR": Noun("cêntimo", "cêntimos"), **dict.fromkeys(["USD", "BRL"], Noun("centavo", "centavos"))},
    with_cents="{whole} e {cents}",
    scales=_scales(("k", Noun("mil", "mil")), ("mi M", Noun("milhão", "milhões")), ("bi", Noun("bilhão", "bilhões"))),
    of="de",
    feminine_units="hour calorie mile",
    date="{day} de {month}",
    with_year="{date} de {year}",
    first_day="primeiro",
    full_hour="{hour} {hours}",
    hour_and_minutes="{hour} e {minutes}",
    time_cues="às as das à",
    ordinal_endings={
        **dict.fromkeys(["º", ".º"], "ordinal-masculine"), **dict.fromkeys(["ª", ".ª"], "ordinal-feminine"),
    },
)  # fmt: skip
