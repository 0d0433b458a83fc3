//! The parameters of a request, and the things that they name.

use std::{collections::BTreeMap, fmt::Display, str::FromStr};

use axum::http::Uri;
use gpuvitals_model::{
    CaseName,
    finding::{Filter, Finding},
    health::Health,
    history::{HistoryQuery, OutlierQuery},
    node::{NodeHistory, NodeStatus},
};

use super::error::HttpError;
use crate::{Fleet, Snapshot};

const A_TIME: &str = "a time, as in 2026-03-02T14:00:00Z";

/// Of a parameter that is given twice, the last counts.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Query(BTreeMap<String, String>);

impl Query {
    pub(super) fn of(uri: &Uri) -> Self {
        let pairs = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
        Self(pairs.into_owned().collect())
    }

    pub(super) fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    pub(super) fn parse<T: FromStr>(
        &self,
        key: &str,
        wanted: &str,
    ) -> Result<Option<T>, HttpError> {
        let refuse =
            |text| HttpError::bad_request(format!("{key} must be {wanted}, not {}", quoted(text)));
        self.get(key).map(|text| text.parse().map_err(|_| refuse(text))).transpose()
    }

    pub(super) fn only(&self, known: &[&str]) -> Result<(), HttpError> {
        let Some(key) = self.0.keys().find(|key| !known.contains(&key.as_str())) else {
            return Ok(());
        };
        let (key, known) =
            (quoted(key), if known.is_empty() { "none".into() } else { known.join(", ") });
        Err(HttpError::bad_request(format!("there is no parameter {key}; there are {known}")))
    }

    pub(super) fn with(mut self, key: &str, value: impl Display) -> Self {
        self.0.insert(key.to_owned(), value.to_string());
        self
    }

    pub(super) fn without(mut self, key: &str) -> Self {
        self.0.remove(key);
        self
    }

    pub(super) fn pairs(&self) -> impl Iterator<Item = (&String, &String)> {
        self.0.iter()
    }

    /// The address of `path` with these parameters.
    pub(super) fn at(&self, path: &str) -> String {
        if self.0.is_empty() {
            return path.to_owned();
        }
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.0).finish();
        format!("{path}?{query}")
    }

    pub(super) fn health(&self) -> Result<Option<Health>, HttpError> {
        self.parse("health", "healthy, untested, degraded, silent or faulty")
    }

    pub(super) fn history(&self) -> Result<HistoryQuery, HttpError> {
        Ok(HistoryQuery {
            nodes: self.get("nodes").unwrap_or_default().into(),
            case: self.get("case").map(CaseName::new),
            since: self.parse("since", A_TIME)?,
            until: self.parse("until", A_TIME)?,
        })
    }

    pub(super) fn outliers(&self) -> OutlierQuery {
        OutlierQuery {
            gpu_model: self.get("gpu_model").map(String::from),
            case: self.get("case").map(CaseName::new),
        }
    }

    pub(super) fn finding_filter(&self) -> Result<Filter, HttpError> {
        Ok(Filter {
            component: self.get("component").map(String::from),
            gpu_model: self.get("gpu_model").map(String::from),
            since: self.parse("since", A_TIME)?,
        })
    }
}

pub(super) fn finding<'s>(snapshot: &'s Snapshot, id: &str) -> Result<&'s Finding, HttpError> {
    snapshot.analysis.finding(&id.trim().to_ascii_lowercase()).ok_or_else(|| {
        let id = quoted(id);
        HttpError::not_found(format!(
            "there is no finding {id}, or the evidence no longer supports it"
        ))
    })
}

pub(super) fn node(
    fleet: &Fleet,
    snapshot: &Snapshot,
    name: &str,
) -> Result<(NodeStatus, NodeHistory), HttpError> {
    fleet.any_node(snapshot, name)?.ok_or_else(|| {
        HttpError::not_found(match snapshot.retired().contains(name) {
            true => {
                format!("node {} is retired; `gpuvitals retire --undo` puts it back", quoted(name))
            }
            false => format!("there is no node named {}", quoted(name)),
        })
    })
}

fn quoted(text: &str) -> String {
    format!("{:?}", String::from_iter(text.chars().take(100)))
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_text_survives_an_address(key in any::<String>(), value in any::<String>()) {
            let query = Query::default().with(&key, value).with("page", 2);
            prop_assert_eq!(Query::of(&query.at("/nodes").parse().unwrap()), query);
        }
    }
}
