//! The fuzz targets of the control plane.

#[path = "../../fuzz/harness.rs"]
mod harness;

pub(crate) use harness::Target;

use crate::{machine, metrics, table};

const TARGETS: &[Target] = &[table::fuzz::TABLE, REPORTS];

/// What other programs print: engines' metrics, `nvidia-smi` and `rocm-smi`.
const REPORTS: Target = Target {
    name: "reports",
    check: |input| metrics::fuzz::page(input) | machine::fuzz::gpus(input),
    seeds: || {
        let seeds = [
            "# HELP v:t Time \\n spent.\n# TYPE v:t histogram\nv:t_bucket{le=\"+Inf\",} 2 17\nv:t_count 2\n",
            "# TYPE s summary\ns{quantile=\"0.5\",job=\"a\\\"\\\\\"} NaN\n# TYPE c counter\r\nc 1e9\nu -Inf\n",
            "1,GPU-a\n0, GPU-a1, 50, 9, 35120, 40960, A100\r\n1, GPU-b2, 40, [N/A], [N/A], [N/A], GB10\n",
            "\n0, GPU-a1, 61, 97, 70123, 81559, NVIDIA H100\n",
            "\ndevice,Card series,VRAM Total Memory (B),VRAM Total Used Memory (B),GPU use (%)\n\
             card0,MI200 (MCM),68702699520,1048576,8\ncard1,MI200 (MCM),68702699520,N/A,0.5\n",
        ];
        seeds.map(Vec::from).into()
    },
    words: "\n~# TYPE ~# HELP ~ gauge\n~ histogram\n~ summary\n~_sum~_count~_bucket~{}~le=\"1\",~a=\"\",~\
        peer_id=\"b\",~exported_~__~\\n~\\\\~\u{feff}~\u{85}~\u{a0}~inf~1e999~18446744073709551615~\
        ,Card model~,Temperature (Sensor edge) (C)~[Unknown Error]~MIG-~MI250",
};
