def test_everything_public_has_a_comment(admin):
    public = admin.rows(
        """
        SELECT proname, obj_description(oid, 'pg_proc') FROM pg_proc WHERE pronamespace = 'knn'::regnamespace
        UNION ALL SELECT relname, obj_description(oid, 'pg_class') FROM pg_class
        WHERE relnamespace = 'knn'::regnamespace AND relkind IN ('r', 'v')
        """
    )
    assert [name for name, comment in public if not comment and not name.startswith("_")] == []
