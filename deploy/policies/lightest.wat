;; A policy for `otela start --lb-policy wasm:deploy/policies/lightest.wat`.
;; It picks the worker that would run the fewest requests for its weight.
(module
  (import "otela_policy_v1" "running" (func $running (param i32) (result f64)))
  (import "otela_policy_v1" "weight" (func $weight (param i32) (result f64)))

  (func (export "pick") (param $count i32) (param $session i64) (result i32)
    (local $candidate i32) (local $best i32) (local $load f64) (local $least f64)
    (local.set $least (f64.const inf))
    (loop $each
      (local.set $load
        (f64.div
          (f64.add (call $running (local.get $candidate)) (f64.const 1))
          (call $weight (local.get $candidate))))
      (if (f64.lt (local.get $load) (local.get $least))
        (then
          (local.set $least (local.get $load))
          (local.set $best (local.get $candidate))))
      (local.set $candidate (i32.add (local.get $candidate) (i32.const 1)))
      (br_if $each (i32.lt_u (local.get $candidate) (local.get $count))))
    (local.get $best)))
