"""The guards on the ways in which Slavic news writes numbers. The texts are model-written."""

import pytest

from fairseq_ext.faults.guards import run_guards
from fairseq_ext.faults.numbers import changed_numbers

# A source, a translation with a gap, what is right in the gap, and what is wrong.
NUMBERS = """
The town has 380,000 people.|В городе живут {} человек.|380 тыс.|38 тыс.
They paid with 25,000 pounds.|Они расплатились {} фунтов.|25 тысячами|25 миллионами
It concerns 4,000 families.|Речь идет о {} семей.|4 тысячах|4 миллионах
It concerns 4,000 families.|Mowa jest o {} rodzin z całego kraju.|4 tysiącach|5 tysiącach
The house costs $2.75 million.|Дом стоит {} долларов.|2 миллиона 750 тысяч|2 миллиона 570 тысяч
The fund has $1.5bn.|В фонде лежит {} долларов.|полтора миллиарда|полтора миллиона
About 1,500 people came.|Пришли около {} человек.|полутора тысяч|трех тысяч
About 500,000 people left.|Уехали около {} человек.|полумиллиона|миллиона
Half a million people left.|Из страны уехали {} человек.|500 тысяч|50 тысяч
It took two and a half years.|На это потребовалось {} года.|2,5|3,5
It took 2.5 years.|На это потребовалось {} года.|два с половиной|три с половиной
The church dates from the 19th century.|Церковь построили в {} веке.|XIX|XVIII
This is the 21st century.|Сейчас на дворе {} век.|ХХI|ХХ
He fought in World War II.|Bojoval ve {} světové válce.|2.|3.
It was built in the 1980s.|Его построили в {} годах.|восьмидесятых|семидесятых
It was built in the 1990s.|Его построили в {} годах.|1990-х|1970-х
He is in his 20s.|Ему сейчас {} лет.|от 20 до 30|от 40 до 50
A 3-day strike has begun.|Началась {} забастовка.|трёхдневная|пятидневная
Police arrested 4 men.|Полиция задержала {} мужчин.|четверых|пятерых
Police arrested 2 men.|Полиция задержала {} мужчин.|двоих|троих
Prices rose 3 times.|Цены за это время выросли {}.|втрое|вдвое
The G7 leaders met.|Лидеры «Большой {}» встретились.|семерки|двадцатки
She is in the top 100.|Она вошла в первую {} лучших.|сотню|десятку
He spoke of 5 villages.|Він розповів про мешканців {} сіл.|п’яти|шести
He came in 3rd place.|Він посів {} місце у змаганнях.|третє|друге
He came in 4th place.|V závodě skončil na {} místě.|čtvrtém|pátém
She spoke with 2 witnesses.|Mluvila se {} svědky té nehody.|dvěma|třemi
He came in 6th place.|Zajął {} miejsce w zawodach.|szóste|piąte
He ruled for two decades.|Он правил страной {} лет.|20|30
A decade has passed.|С тех пор прошло {} лет.|10|15
A dozen people were hurt.|Пострадали {} человек.|12|14
It rained for 24 hours.|Дождь не прекращался {}.|целые сутки|целую неделю
It rained for 48 hours.|Дождь не прекращался {} суток.|двое|трое
He got 18 months in jail.|Он получил {} года тюрьмы.|полтора|три
He got 18 months in jail.|Он получил {} года тюрьмы.|1,5|2,5
We waited for 30 minutes.|Мы прождали там {}.|полчаса|полдня
Sales fell by 50 percent.|Продажи за год упали {}.|наполовину|немного
It opened at 8:30 a.m. today.|Он открылся сегодня в {}.|8:30|9:30
It starts at 3 p.m.|Матч начнется в {}.|15:00|16:00
It starts at noon.|Матч начнется в {}.|12:00|14:00
It ended at midnight.|Все закончилось в {}.|00:00|22:00
We leave at 0500.|Мы выступаем ровно в {}.|05:00|06:00
It opened on Sept. 30, 2018.|Он открылся {} года.|30.09.2018|30.08.2018
Expect 2 to 4 inches of rain.|Ожидается от {} см осадков.|5 до 10|7 до 10
The wave was six feet high.|Высота волны достигала {} м.|1,8|18,5
He is 6ft 2in tall.|Его рост составляет {} см.|188|160
It is 100 miles (160 km) away.|До него остается {} миль.|100|200
Winds reached 85 mph.|Скорость ветра достигала {} м/с.|38|58
He paid £5m ($6.5m).|Он заплатил {} млн фунтов.|5|6
It costs nearly a hundred dollars.|Stojí to skoro {} dolarů denně.|100|200
"""


@pytest.mark.parametrize("row", NUMBERS.strip().split("\n"))
def test_a_number_may_be_written_as_its_language_does(row):
    source, text, right, wrong = row.split("|")
    assert not changed_numbers(text.format(right), source)
    assert not changed_numbers(source, text.format(right))
    assert changed_numbers(text.format(wrong), source)


def fired(source, *texts, language=None):
    return {name for name, values in run_guards(texts, source, language).items() if values[0]}


def test_sentences_may_be_joined_in_a_language_that_is_no_longer_than_english():
    source = "The bridge is closed for repairs until spring. Please use the ferry instead."
    assert not fired(
        source, "Мост закрыт на ремонт до весны, поэтому пользуйтесь, пожалуйста, паромом."
    )
    assert fired(source, "Мост закрыт на ремонт до наступления весны.") == {"omission"}


def test_an_abbreviation_ends_no_sentence():
    source = "Школа им. Пушкина на ул. Мира получила 5 тыс. Евро выдали в мае 2017 г. Иванову."
    assert not fired(
        source, "Pushkin School on Mira St got 5,000 euros, paid to Ivanov in May 2017."
    )


def test_a_short_text_is_not_taken_for_a_sister_language():
    assert not fired("The Task Plans tab", 'Вкладка "Планы задач"', language="ru")
    ukrainian = "Уряд вирішив залишити старий міст відкритим до кінця цього року."
    source = "The government has decided to keep the old bridge open this year."
    assert fired(source, ukrainian, language="ru") == {"language"}
