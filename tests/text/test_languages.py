"""The other languages, and finding the language of a turn that names none. No native speaker has checked these."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from readings import pop_all, read, said, table

from talkwire.text.reader import Reader
from talkwire.text.words import Break

OFFERED = "chinese english french german italian japanese korean portuguese russian spanish".split()


@pytest.mark.parametrize(
    ("language", "text", "expected"),
    table("""
        german ⇒ 1 €, 0,99 €, 19,- € und 1,5 Mio. € ⇒ ein Euro, neunundneunzig Cent, neunzehn Euro und eins Komma fünf Millionen Euro
        german ⇒ Vom 1. bis 3. Juni 1999 um 1:05 Uhr ⇒ Vom ersten bis dritten Juni neunzehnhundertneunundneunzig um ein Uhr fünf
        german ⇒ Der 2. Versuch in der 3. Etage ⇒ Der zweite Versuch in der dritten Etage
        german ⇒ -5 °C, 5-10 km, 250 mg/5 ml ⇒ minus fünf Grad Celsius, fünf bis zehn Kilometer, zweihundertfünfzig Milligramm pro fünf Milliliter
        german ⇒ Die Kundennummer lautet 4821. Drücken Sie *. ⇒ Die Kundennummer lautet vier acht zwei eins. Drücken Sie Stern.
        german ⇒ 1. Öffnen⏎2. Schließen⏎ ⇒ 1, Öffnen. 2, Schließen.
        french ⇒ 1 250,50 € ou 2 M€ ⇒ mille deux cent cinquante euros cinquante ou deux millions d'euros
        french ⇒ Le 1er avr. 2027 à 1h05 ⇒ Le premier avril deux mille vingt-sept à une heure cinq
        french ⇒ Appelez le 01 42 68 53 00 ⇒ Appelez le zéro un, quarante-deux, soixante-huit, cinquante-trois, zéro zéro
        spanish ⇒ $1,250.50 MXN o 21 km en 200 h ⇒ mil doscientos cincuenta pesos con cincuenta centavos o veintiún kilómetros en doscientas horas
        spanish ⇒ Su código es 4821, en el 3.º piso ⇒ Su código es cuatro ocho dos uno, en el tercer piso
        italian ⇒ 1,05 € alle 18.20, al 2° piano ⇒ un euro e cinque centesimi alle diciotto e venti, al secondo piano
        portuguese ⇒ R$ 2,5 milhões às 2h em 1º de maio ⇒ dois vírgula cinco milhões de reais às duas horas em primeiro de maio
        chinese ⇒ 请拨打400-820-8820，按*键 ⇒ 请拨打四零零，八二零，八八二零，按星号键
        chinese ⇒ 尾号6003，单号：4821 ⇒ 尾号六零零三，单号：四八二一
        chinese ⇒ 订单350元，共35m² ⇒ 订单三百五十元，共三十五平方米
        chinese ⇒ 血压120/80，请打120 ⇒ 血压一百二十，八十，请打幺二零
    """),
)
def test_a_form_that_settles_its_words_is_said(language, text, expected):
    assert said(text, language) == expected


@pytest.mark.parametrize(
    ("language", "text"),
    table("""
        german ⇒ Sie haben 1 Katze und 1.250 Punkte.
        german ⇒ Das Konto hat 250 Punkte, und es steht 2:1.
        german ⇒ Sein 3. Auto ist rot.
        german ⇒ Wir rechnen 6 * 7.
        french ⇒ Une commande de 250 pièces, à 21 ans.
        spanish ⇒ Tiene 200 casas, y el 5 ha ganado.
        italian ⇒ Un ordine di 250 pezzi.
        portuguese ⇒ Um pedido de 200 caixas.
        russian ⇒ Это стоит 4,20 € для 2 детей.
    """),
)
def test_a_bare_count_is_left_to_the_model_even_near_a_cue(language, text):
    assert said(text, language) == text


@pytest.mark.parametrize(
    ("language", "text"),
    table("""
        german ⇒ Am 3. Mai ist z. B. Feiertag, d. h. frei.| Es sind 25.| Das kostet ca. 5 € inkl. Versand.|
        french ⇒ M. Dupont vient en janv. prochain, p. ex. lundi.| Il part.|
        spanish ⇒ La Sra. Ruiz llega en abr. o ago. de este año.| ¿Viene Ud. también?|
        italian ⇒ Il dott. Rossi arriva, ecc. e poi parte.| Grazie.|
        portuguese ⇒ A Dra. Lima mora na Av. Paulista.| Obrigado.|
        english ⇒ Ask for ext. 204 in Apt. 4 on Oak Dr.| It takes 5 min. or so.| Come in.| Bob waits.|
    """),
)
def test_sentences_are_cut_rightly(language, text):
    words = read([text.replace("|", "") + " "], language)
    cut = "".join(f" {word.written}" * bool(word.written) + "|" * (word.after == Break.SENTENCE) for word in words)
    assert cut.strip() == text


@pytest.mark.parametrize(
    ("text", "expected"),
    table("""
        Thank you for waiting, your total is $4.20. ⇒ four dollars and twenty cents
        $4.20 is what you have to pay for this. ⇒ four dollars and twenty cents
        Vielen Dank, Ihr Paket kommt am 3. Mai zu Ihnen. ⇒ am dritten Mai
        Merci beaucoup, cela vous coûtera 4,20 € en tout. ⇒ quatre euros vingt
        您好，您的验证码是583920。 ⇒ 五八三九二零
        Спасибо, это будет стоить 420 рублей. ⇒ 420
        Your verification code is 4829. ⇒ is four eight two nine
        OK 42 ⇒ 42
        Het pakket weegt 5 kg. ⇒ 5 kg
        The No. 2 seed will face them. ⇒ number two
        People with O- blood can donate. ⇒ O negative
        The SKU is 4821. ⇒ four eight two one
        Run `git add .` first. ⇒ add dot first
        The Last of Us kostet 39,99 € im Angebot. ⇒ neununddreißig Euro
        Okay, also 5 € pro Tag, und das sind dann zusammen 35 € in der Woche. ⇒ fünfunddreißig Euro
    """),
)
def test_the_language_is_identified_or_the_digits_stay(text, expected):
    assert expected in said(text, None, offered=OFFERED)


@pytest.mark.parametrize(
    ("so_far", "given_out"),
    [("Sure, ", "Sure, "), ("Hm ok xq ", "Hm ok xq "), ("Hm 42 xq ", "Hm "), ("Hm 42 xq zz 7 k q ", "Hm 42 xq zz ")],
)
def test_only_a_span_waits_for_the_language_and_only_for_four_words(so_far, given_out):
    reader = Reader(offered=OFFERED)
    reader.add(so_far)
    assert "".join(word.text for word in pop_all(reader)) == given_out
    reader.add(Break.FLUSH)
    assert given_out + "".join(word.text for word in pop_all(reader)) == so_far


@settings(max_examples=60)
@given(st.lists(st.sampled_from("the your und ist 3. $5 12:30 le merci 您好， thanks. - ⏎ **5**".split()), max_size=14))
def test_the_cuts_do_not_change_the_language(words):
    text = " ".join(words).replace("⏎", "\n")
    assert read(list(text), None, offered=OFFERED) == read([text], None, offered=OFFERED)
