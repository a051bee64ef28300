//! A finished job, and the registry through which a binary offers its jobs by name.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;
use std::sync::{Arc, Mutex, PoisonError};

use crate::engine::{Fault, catch, wire};
use crate::graph::Graph;
use crate::planner::lay_out;
use crate::runtime::{JobCode, PartitionCounts, Plan, PlanError, StageCode, StageId};
use crate::{BoxError, JobBuilder};

/// A finished job, from which plans and the code of tasks are made. Cheap to clone.
#[derive(Clone)]
pub struct Topology(pub(crate) Arc<Graph>);

impl Topology {
    /// The job that `define` builds.
    pub fn new(define: impl FnOnce(&JobBuilder)) -> Result<Self, PlanError> {
        let job = JobBuilder::new();
        define(&job);
        job.build()
    }
}

impl JobCode for Topology {
    fn source_topics(&self) -> Vec<String> {
        self.0.source_topics().into_iter().collect()
    }

    fn plan(&self, job: &str, partitions: &PartitionCounts) -> Result<Plan, PlanError> {
        lay_out(&self.0, job, partitions).map(|layout| layout.plan)
    }

    fn stage(&self, plan: &Plan, stage: StageId) -> Result<Box<dyn StageCode>, PlanError> {
        let layout = lay_out(&self.0, &plan.job, &plan.sources).map_err(|_| PlanError::Mismatch)?;
        plan.check_matches(layout.plan.clone())?;
        let index = plan.stages.iter().position(|planned| planned.id == stage).ok_or(PlanError::Mismatch)?;
        catch(|| Ok(wire(&self.0, &layout, index))).map_err(invalid)
    }
}

impl fmt::Debug for Topology {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Topology").field("sources", &self.0.source_topics()).finish_non_exhaustive()
    }
}

fn invalid(fault: Fault) -> PlanError {
    PlanError::Invalid(match fault {
        Fault::Record(reason) => reason.into(),
        Fault::Fatal(error) => error.to_string(),
    })
}

/// The `--param KEY=VALUE` pairs with which a job was submitted.
#[derive(Clone, Debug, Default)]
pub struct Params {
    given: BTreeMap<String, String>,
    /// The names that the job has asked for, by which a misspelt one is found.
    asked: Arc<Mutex<BTreeSet<String>>>,
}

impl Params {
    /// A parameter, if it was given.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.asked.lock().unwrap_or_else(PoisonError::into_inner).insert(name.to_owned());
        self.given.get(name).map(String::as_str)
    }

    /// A parameter that must be given.
    pub fn require(&self, name: &str) -> Result<&str, PlanError> {
        let missing =
            || PlanError::Invalid(format!("parameter {name:?} is missing; add --param {name}=VALUE"));
        self.get(name).ok_or_else(missing)
    }

    /// A parameter parsed as `T`, or `default` if it was not given.
    pub fn parse_or<T: FromStr<Err: fmt::Display>>(&self, name: &str, default: T) -> Result<T, PlanError> {
        let Some(text) = self.get(name) else { return Ok(default) };
        text.parse()
            .map_err(|error| PlanError::Invalid(format!("parameter {name:?} cannot be {text:?}: {error}")))
    }

    /// Refuses a parameter that the job ignored, if it is nearly one that the job missed.
    fn check_spelling(&self) -> Result<(), PlanError> {
        let asked = self.asked.lock().unwrap_or_else(PoisonError::into_inner);
        for ignored in self.given.keys().filter(|name| !asked.contains(*name)) {
            let is_near = |name: &&String| strsim::osa_distance(name, ignored) <= name.len().min(8) / 4;
            if let Some(meant) = asked.iter().filter(|name| !self.given.contains_key(*name)).find(is_near) {
                return Err(PlanError::Invalid(format!(
                    "the job has no parameter {ignored:?}; did you mean {meant:?}?"
                )));
            }
        }
        Ok(())
    }
}

impl PartialEq for Params {
    fn eq(&self, other: &Self) -> bool {
        self.given == other.given
    }
}

impl Eq for Params {}

impl<K: Into<String>, V: Into<String>> FromIterator<(K, V)> for Params {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let given = pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        Self { given, asked: Arc::default() }
    }
}

type Definition = dyn Fn(&JobBuilder, &Params) -> Result<(), BoxError> + Send + Sync;

/// The topologies that a binary can run, by name.
///
/// ```
/// use logmill_streams::{Params, Registry};
///
/// let mut registry = Registry::stock();
/// registry.register("shout", |job, params| {
///     let lines = job.stream::<(), String>(params.require("input")?);
///     lines.map_values(|line| line.to_uppercase()).to("shouts");
///     Ok(())
/// });
/// assert!(registry.build("shout", &Params::from_iter([("input", "lines")])).is_ok());
/// assert!(registry.build("shout", &Params::default()).is_err());
/// ```
#[derive(Clone, Default)]
pub struct Registry(BTreeMap<String, Arc<Definition>>);

impl Registry {
    /// A registry that holds the [stock topologies](crate::stock).
    pub fn stock() -> Self {
        let mut registry = Self::default();
        registry.register("wordcount", crate::stock::word_count);
        registry.register("sum-by-key", crate::stock::sum_by_key);
        registry.register("copy", crate::stock::copy);
        registry
    }

    /// Adds a topology, in place of any other of that name. Every node calls `define`, and must get the same job.
    pub fn register(
        &mut self,
        name: impl Into<String>,
        define: impl Fn(&JobBuilder, &Params) -> Result<(), BoxError> + Send + Sync + 'static,
    ) {
        self.0.insert(name.into(), Arc::new(define));
    }

    /// The names, in order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// Builds the topology of this name. A panic in its definition is an error.
    pub fn build(&self, name: &str, params: &Params) -> Result<Topology, PlanError> {
        let define = self.0.get(name).ok_or_else(|| {
            let known = self.names().collect::<Vec<_>>().join(", ");
            PlanError::Invalid(format!("this binary has no topology {name:?}; it has: {known}"))
        })?;
        let (job, params) = (JobBuilder::new(), Params { asked: Arc::default(), ..params.clone() });
        let defined = catch(|| Ok(define(&job, &params)?));
        params.check_spelling()?;
        defined.map_err(invalid)?;
        job.build()
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_set().entries(self.names()).finish()
    }
}
