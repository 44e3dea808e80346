/* Replaces, in hermes-procid.exe and in Python, the calls in which Wine 8 differs from Windows. */
#include <windows.h>

#include <winternl.h>

static PROCESS_BASIC_INFORMATION facts_of(DWORD pid)
{
    PROCESS_BASIC_INFORMATION facts = {0};
    HANDLE process = OpenProcess(PROCESS_QUERY_INFORMATION, FALSE, pid);
    NtQueryInformationProcess(process, ProcessBasicInformation, &facts, sizeof facts, NULL);
    CloseHandle(process);
    return facts;
}

/* In Wine, the flag that makes a process ignore Ctrl+C makes it ignore Ctrl+Break too. */
static void clear_console_flags(HANDLE process, PEB *peb)
{
    const SIZE_T console_flags = 0x18;
    BYTE *parameters = NULL;
    ReadProcessMemory(process, &peb->ProcessParameters, &parameters, sizeof parameters, NULL);
    WriteProcessMemory(process, parameters + console_flags, &(ULONG){0}, sizeof(ULONG), NULL);
}

/* Wine does not say which group a process is in, so a group is taken to be its leader and the
 * leader's descendants. */
static BOOL is_in_group(DWORD pid, DWORD leader)
{
    /* Bounded, since reused PIDs can form a cycle. */
    for (int depth = 0; pid && pid != leader && depth < 16; depth++)
        pid = (DWORD)facts_of(pid).InheritedFromUniqueProcessId;
    return pid == leader;
}

/* Wine calls no handler for Ctrl+Break, and sends Ctrl+C to the sender's process group and not to
 * its console. Windows starts a thread at CtrlRoutine in each target, and so does this. */
static BOOL WINAPI send_event(DWORD event, DWORD group)
{
    if (event != CTRL_BREAK_EVENT && group)
        return GenerateConsoleCtrlEvent(event, group);
    void *routine = GetProcAddress(GetModuleHandleA("kernelbase"), "CtrlRoutine");
    DWORD pids[256], count = GetConsoleProcessList(pids, ARRAYSIZE(pids));
    for (DWORD i = 0; i < count && count <= ARRAYSIZE(pids); i++) {
        if (group && !is_in_group(pids[i], group))
            continue;
        HANDLE process = OpenProcess(PROCESS_ALL_ACCESS, FALSE, pids[i]);
        if (event == CTRL_BREAK_EVENT)
            clear_console_flags(process, facts_of(pids[i]).PebBaseAddress);
        CloseHandle(CreateRemoteThread(process, NULL, 0, routine, ULongToPtr(event), 0, NULL));
        CloseHandle(process);
    }
    return count > 0;
}

/* Wine ignores a priority class among the creation flags. */
static BOOL WINAPI create_process(WCHAR *program, WCHAR *line, void *process_security,
                                  void *thread_security, BOOL inherits, DWORD flags, void *env,
                                  WCHAR *folder, STARTUPINFOW *startup, PROCESS_INFORMATION *made)
{
    DWORD priority = flags & (IDLE_PRIORITY_CLASS | BELOW_NORMAL_PRIORITY_CLASS |
                              ABOVE_NORMAL_PRIORITY_CLASS | HIGH_PRIORITY_CLASS);
    if (!CreateProcessW(program, line, process_security, thread_security, inherits,
                        flags | (priority ? CREATE_SUSPENDED : 0), env, folder, startup, made))
        return FALSE;
    if (priority)
        SetPriorityClass(made->hProcess, priority);
    if (priority && !(flags & CREATE_SUSPENDED))
        ResumeThread(made->hThread);
    return TRUE;
}

/* Wine keeps no UI limits of a job, so a test that has set them says so in this variable. */
static BOOL WINAPI assign_to_job(HANDLE job, HANDLE process)
{
    if (!GetEnvironmentVariableA("IN_A_JOB_WITH_UI_LIMITS", NULL, 0))
        return AssignProcessToJobObject(job, process);
    SetLastError(ERROR_NOT_SUPPORTED);
    return FALSE;
}

/* Points a module's import of that function of kernel32, if it has one, at the stand-in. */
static void redirect(BYTE *module, const char *name, void *stand_in)
{
    void *real = GetProcAddress(GetModuleHandleA("kernel32"), name);
    IMAGE_NT_HEADERS *headers = (void *)(module + ((IMAGE_DOS_HEADER *)module)->e_lfanew);
    IMAGE_DATA_DIRECTORY *tables = headers->OptionalHeader.DataDirectory;
    DWORD imports = tables[IMAGE_DIRECTORY_ENTRY_IMPORT].VirtualAddress, protection;
    for (IMAGE_IMPORT_DESCRIPTOR *library = (void *)(module + imports); library->Name; library++) {
        for (void **slot = (void *)(module + library->FirstThunk); *slot; slot++) {
            if (*slot == real && VirtualProtect(slot, sizeof *slot, PAGE_READWRITE, &protection)) {
                *slot = stand_in;
                VirtualProtect(slot, sizeof *slot, protection, &protection);
            }
        }
    }
}

BOOL WINAPI DllMain(HINSTANCE self, DWORD reason, void *reserved)
{
    HMODULE python = GetModuleHandleA("python311.dll");
    BYTE *module = (BYTE *)(python ? python : GetModuleHandleA(NULL));
    if (reason == DLL_PROCESS_ATTACH) {
        redirect(module, "GenerateConsoleCtrlEvent", send_event);
        redirect(module, "CreateProcessW", create_process);
        redirect(module, "AssignProcessToJobObject", assign_to_job);
    }
    return TRUE;
}
