"""`forget`, on the tables and the working files that a comparison of every model leaves."""

from tests.support.commands import invoke_command
from tests.support.file_search import find_files_containing

USER_ID = "c0007"


def test_forget_erases_only_that_user_from_every_file_of_a_run(deployment_copy):
    expected_lists = {user_id: items for user_id, items in deployment_copy.lists.items() if user_id != USER_ID}
    assert find_files_containing(deployment_copy.root / "runs", USER_ID)

    output = invoke_command("forget", USER_ID, "--workspace", deployment_copy.root)

    assert "models:/nightshelf/1" in output
    assert deployment_copy.lists == expected_lists
    assert find_files_containing(deployment_copy.root / "runs", USER_ID) == []
