//! Calendar dates, and which of day, month and year a file puts first.

use std::sync::LazyLock;

use jiff::civil::Date;
use regex::Regex;
use strum::VariantArray;

use super::{CellError, DateOrder, excerpt};

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

static WORD: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"[0-9]+|\p{Alphabetic}+").expect("a valid pattern"));

/// Reads the dates of one file, which must all be in the same order.
#[derive(Debug)]
pub(super) struct Dates {
    /// The orders that fit every date so far.
    orders: Vec<DateOrder>,
    this_year: i16,
}

impl Dates {
    pub(super) fn new(order: Option<DateOrder>, this_year: i16) -> Self {
        Self { orders: order.map_or(DateOrder::VARIANTS.into(), |order| vec![order]), this_year }
    }

    /// `text` is the cell in lower case, without its time of day.
    pub(super) fn read(&mut self, text: &str, cell: &str) -> Result<Option<Date>, CellError> {
        let (mut numbers, mut month) = (Vec::new(), None);
        for word in WORD.find_iter(text).map(|word| word.as_str()) {
            let begins = |name: &&str| word.len() >= 3 && name.starts_with(word);
            if let Ok(number) = word.parse::<i16>() {
                numbers.push((number, word.len()));
            } else if let Some(at) = MONTHS.iter().position(begins).filter(|_| month.is_none()) {
                month = Some(at as i16 + 1);
            } else if !WEEKDAYS.iter().any(begins)
                && !["st", "nd", "rd", "th", "of", "at", "年", "月", "日"].contains(&word)
            {
                return Ok(None);
            }
        }
        let is_year_first = self.orders == [DateOrder::Ymd] || text.contains('年');
        Ok(match (month, &numbers[..]) {
            (Some(month), &[(year, 4), (day, _)]) | (None, &[(year, 4), (month, _), (day, _)]) => {
                date(year, month, day)
            }
            (Some(month), &[(year, 2), (day, ..=2)])
            | (None, &[(year, 2), (month, _), (day, ..=2)])
                if is_year_first =>
            {
                date(year, month, day)
            }
            (Some(month), &[(day, _), (year, 2 | 4)]) => date(year, month, day),
            (None, &[(first, first_digits), (second, _), (last, last_digits)]) => {
                // Nobody puts the month first between full stops, unless a flag says so.
                let has_stops = text.contains('.') && self.orders != [DateOrder::Mdy];
                let ends_in_year = matches!(last_digits, 2 | 4);
                let reading = |order| match order {
                    DateOrder::Dmy if ends_in_year => date(last, second, first),
                    DateOrder::Mdy if ends_in_year && !has_stops => date(last, first, second),
                    DateOrder::Ymd if first_digits == 2 && last_digits <= 2 => {
                        date(first, second, last)
                    }
                    _ => None,
                };
                let readings =
                    DateOrder::VARIANTS.iter().filter_map(|&it| Some((it, reading(it)?)));
                self.choose(readings.collect(), cell)?
            }
            _ => None,
        })
    }

    fn choose(
        &mut self,
        mut readings: Vec<(DateOrder, Date)>,
        cell: &str,
    ) -> Result<Option<Date>, CellError> {
        let Some(&(own_order, _)) = readings.first() else { return Ok(None) };
        readings.retain(|(order, _)| self.orders.contains(order));
        if readings.iter().any(|(_, date)| date.year() <= self.this_year) {
            readings.retain(|(_, date)| date.year() <= self.this_year);
        }
        let Some(&(_, first)) = readings.first() else {
            return Err(CellError::Invalid(format!(
                "{} is in {own_order} order, but the file is being read as {}; use one order \
                 throughout, or set it with --date-order",
                excerpt(cell),
                self.orders[0]
            )));
        };
        self.orders = readings.iter().map(|(order, _)| *order).collect();
        if readings.iter().all(|(_, date)| *date == first) {
            return Ok(Some(first));
        }
        let choices =
            readings.iter().map(|(order, date)| format!("--date-order {order} for {date}"));
        Err(CellError::Ambiguous(format!(
            "{} is ambiguous; settle it with {}",
            excerpt(cell),
            Vec::from_iter(choices).join(" or ")
        )))
    }
}

fn date(year: i16, month: i16, day: i16) -> Option<Date> {
    let year = if year < 100 { year + if year < 70 { 2000 } else { 1900 } } else { year };
    Date::new(year, month.try_into().ok()?, day.try_into().ok()?).ok()
}
