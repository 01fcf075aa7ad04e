//! A node's access log, in its own folder.

use serde_json::Value;

use super::{Home, Node, Setup, wait_for};

impl Setup {
    pub(crate) fn with_access_log(self) -> Self {
        self.set("observability.access_log", "~/access.log")
    }
}

impl Node {
    /// The whole lines so far that pass the test.
    pub(crate) fn logged(&self, test: impl Fn(&Value) -> bool) -> Vec<Value> {
        // It is gone for a moment during a rotation.
        let text = std::fs::read_to_string(self.dir.file("access.log")).unwrap_or_default();
        let lines = text.split_inclusive('\n').filter(|it| it.ends_with('\n'));
        let lines = lines.map(|line| serde_json::from_str(line).expect(line));
        lines.filter(test).collect()
    }

    /// The same, once there are exactly `count` of them.
    #[track_caller]
    pub(crate) fn wait_for_logged(
        &self,
        count: usize,
        test: impl Fn(&Value) -> bool,
    ) -> Vec<Value> {
        wait_for(&format!("{count} such lines are logged"), || {
            Some(self.logged(&test)).filter(|lines| lines.len() == count)
        })
    }
}
