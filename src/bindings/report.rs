//! `TreeReport`.

use pyo3::prelude::*;

use super::convert::Any;
use crate::model::kinship::Report;
use crate::model::pid::Pid;

/// What `terminate_tree` did: three disjoint lists of PIDs.
#[pyclass(frozen, eq, hash, module = "hermes_procid")]
#[derive(PartialEq, Hash)]
pub struct TreeReport(pub Report);

type Lists = (Vec<i32>, Vec<i32>, Vec<i32>);

fn numbers(pids: &[Pid]) -> Vec<i32> {
    pids.iter().map(|pid| pid.get()).collect()
}

#[pymethods]
impl TreeReport {
    /// Those that ended within the grace.
    #[getter]
    fn terminated(&self) -> Vec<i32> {
        numbers(&self.0.terminated)
    }

    /// Those that ended after KILL.
    #[getter]
    fn killed(&self) -> Vec<i32> {
        numbers(&self.0.killed)
    }

    /// Those that could not be ended.
    #[getter]
    fn survivors(&self) -> Vec<i32> {
        numbers(&self.0.survivors)
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<(Any<'py>, Lists)> {
        let report = this.get();
        let lists = (report.terminated(), report.killed(), report.survivors());
        Ok((this.get_type().getattr("_restore")?, lists))
    }

    /// For pickle, so its name and arguments are a stored format.
    #[staticmethod]
    fn _restore(terminated: Vec<i32>, killed: Vec<i32>, survivors: Vec<i32>) -> Self {
        let pids = |numbers: Vec<i32>| numbers.into_iter().filter_map(Pid::new).collect();
        Self(Report {
            terminated: pids(terminated),
            killed: pids(killed),
            survivors: pids(survivors),
        })
    }

    fn __repr__(&self) -> String {
        let (terminated, killed, survivors) = (self.terminated(), self.killed(), self.survivors());
        format!("TreeReport(terminated={terminated:?}, killed={killed:?}, survivors={survivors:?})")
    }
}
