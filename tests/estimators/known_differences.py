"""The tests of scikit-learn 1.9 that fail on our estimators, by module and reason."""

WORDING = "The error or warning is of the expected type, in other words"
DEPRECATION = "It expects a warning that one of scikit-learn's spellings or defaults will change"
LIMITATION = "It expects an error or a warning for what scikit-learn's solvers cannot do"
SOLVER = "It follows one solver's iterations, name, randomness or use of memory"
ALLOWANCE = "The fit is exact to rounding, so its gap is mostly the allowance for that"
PRIVATE = "It uses scikit-learn's private functions or methods"
CALLBACKS = "There are no callbacks"
KEYWORD = "An unknown keyword is a TypeError"
GROUPS = "`groups` is accepted without metadata routing"
TIE = "A tie goes to the stronger penalty"
NO_SCORE = "A fold with no score is left out, and does not make every mean NaN"
FLAT_GRID = "The automatic grid for a constant y starts at 1"
DEFAULT_RATIO = "`penalty='l1'` overrides the default l1_ratio of 0 without a warning"

KNOWN = {
    "coordinate_descent": {
        "test_lasso_dual_gap": ALLOWANCE,
        "test_warm_start_convergence": SOLVER,
        "test_multi_task_lasso_and_enet": SOLVER,
        "test_enet_l1_ratio": WORDING,
        "test_enet_coordinate_descent_raises_convergence": SOLVER,
        "test_path_function_deprecated_n_alphas": DEPRECATION,
        "test_enet_nonfinite_params": LIMITATION,
        "test_lasso_alpha_warning": LIMITATION,
        "test_check_input_false": LIMITATION,
        "test_overridden_gram_matrix": LIMITATION,
        "test_warm_start_convergence_with_regularizer_decrement": SOLVER,
        "test_enet_copy_X_False_check_input_False": SOLVER,
        "test_lassoCV_does_not_set_precompute": PRIVATE,
        "test_path_unknown_parameter": KEYWORD,
        "test_cv_estimators_reject_params_with_no_routing_enabled": GROUPS,
        "test_uniform_targets": FLAT_GRID,
    },
    "ridge": {
        "test_ridge_fit_intercept_sparse_error": LIMITATION,
        "test_ridge_fit_intercept_sparse_sag": LIMITATION,
        "test_ridge_individual_penalties": WORDING,
        "test_ridge_cv_individual_penalties": WORDING,
        "test_ridgecv_alphas_validation": WORDING,
        "test_ridgecv_alphas_zero": LIMITATION,
        "test_ridge_positive_error_test": LIMITATION,
        "test_lbfgs_solver_error": LIMITATION,
        "test_ridge_regression": SOLVER,
        "test_n_iter": SOLVER,
        "test_ridge_loo_cv_asym_scoring": TIE,
        "test_ridge_regression_custom_scoring": TIE,
        "test_ridgecv_sample_weight": NO_SCORE,
    },
    "logistic": {
        "test_max_iter": SOLVER,
        "test_warm_start_newton_solver": SOLVER,
        "test_l1_ratio_non_elasticnet": WORDING,
        "test_penalty_none": WORDING,
        "test_lr_cv_scores_differ_when_sample_weight_is_requested": WORDING,
        "test_liblinear_multiclass_raises": WORDING,
        "test_penalty_deprecated": DEPRECATION,
        "test_logisticregressioncv_warns_with_use_legacy_attributes": DEPRECATION,
        "test_l1_ratio_None_deprecated": DEPRECATION,
        "test_logisticregression_warns_with_n_jobs": DEPRECATION,
        "test_lr_scoring_warns": DEPRECATION,
        "test_check_solver_option": LIMITATION,
        "test_liblinear_with_large_values": LIMITATION,
        "test_liblinear_dual_random_state": SOLVER,
        "test_newton_cholesky_fallback_to_lbfgs": SOLVER,
        "test_logistic_cv_multinomial_score": PRIVATE,
        "test_logreg_predict_proba_multinomial": PRIVATE,
        "test_get_default_scorer": PRIVATE,
        "test_logistic_regression_callback_support": CALLBACKS,
        "test_logistic_regression_callback_fitted_estimator": CALLBACKS,
        "test_logistic_regression_callback_support_warning": CALLBACKS,
        "test_lr_penalty_l1ratio_incompatible": DEFAULT_RATIO,
    },
}
