// Generated from a traced rule by `cargo xtask ptx`. Do not edit.
struct Rule {
  static constexpr int HYPERS = 3;
  static constexpr int ELEMENT_STATES = 0;
  static constexpr int ROW_STATES = 0;
  template <class Row>
  static __device__ __forceinline__ void update(Row& row, const float* hyper, float* row_state) {
    const float t2 = hyper[0];
    const float t3 = hyper[1];
    const float t4 = hyper[2];
    row.store([&](float& weight, float g, float* state) {
      const float t0 = weight;
      const float t1 = g;
      const float t5 = __fmul_rn(t2, t1);
      const float t6 = __fsub_rn(t0, t5);
      const float t7 = t3 < t6 ? t6 : t3;
      const float t8 = t7 < t4 ? t7 : t4;
      weight = t8;
    }, row_state);
  }
};
